//! Topic ids, and the broker's own, from its log directories.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use crate::model::{BrokerId, Name, TopicId};

/// `partition.metadata` has two short lines.
const MAX_METADATA_BYTES: u64 = 256;

/// The id and name of every topic with a partition in `log_dir`, once for each partition.
///
/// Folders come and go under a running broker, so one that cannot be read is passed over.
pub fn topics(log_dir: &Path) -> io::Result<Vec<(TopicId, Name)>> {
    let partition = |entry: fs::DirEntry| {
        let name = topic_of(entry.file_name().to_str()?)?.into();
        let path = entry.path().join("partition.metadata");
        // Opening a pipe or a device could block for ever.
        let file = fs::symlink_metadata(&path).ok()?.is_file().then(|| File::open(&path))?.ok()?;
        Some((id_in(&io::read_to_string(file.take(MAX_METADATA_BYTES)).ok()?)?, name))
    };
    Ok(fs::read_dir(log_dir)?.flatten().filter_map(partition).collect())
}

/// None until the directory has been formatted.
pub fn broker_id(log_dir: &Path) -> Option<BrokerId> {
    let bytes = super::stores::read(&log_dir.join("meta.properties")).ok()?;
    let properties = java_properties::read(&bytes[..]).ok()?;
    properties.get("node.id").or(properties.get("broker.id"))?.trim().parse().ok().map(BrokerId)
}

/// Folders that end in `-delete`, `-future` or `-stray` may have a shortened name, and are left out.
fn topic_of(folder: &str) -> Option<&str> {
    let (topic, partition) = folder.rsplit_once('-')?;
    partition.parse::<u32>().is_ok().then_some(topic)
}

/// From the text of `partition.metadata`.
pub fn id_in(metadata: &str) -> Option<TopicId> {
    TopicId::parse(metadata.lines().find_map(|line| line.strip_prefix("topic_id:"))?.trim())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_live_partitions_and_passes_over_the_rest() {
        let dir = tempfile::tempdir().unwrap();
        let good = "version: 0\ntopic_id: AAECAwQFBgcICQoLDA0ODw";
        for (folder, metadata) in
            [("a-b-7", good), ("old-0.5f3a-delete", good), ("torn-0", "version: 0\ntopic_id: AAEC")]
        {
            fs::create_dir(dir.path().join(folder)).unwrap();
            fs::write(dir.path().join(folder).join("partition.metadata"), metadata).unwrap();
        }
        fs::create_dir(dir.path().join("new-0")).unwrap();
        let id = TopicId(std::array::from_fn(|index| index as u8));
        assert_eq!(topics(dir.path()).unwrap(), [(id, "a-b".into())]);
    }
}
