//! Works out which connection rates hold for a SYN, which shows only its source and its listener.

use super::tree::Tree;
use crate::model::*;

pub fn entrances(policy: &Policy, tree: &Tree) -> Vec<Entrance> {
    if !policy.has(|rates| rates.connection_rate) {
        return Vec::new();
    }
    let entrance = |(port, source, class): (_, _, ClassId)| {
        let of_copies = policy[class].each.as_ref().and_then(|each| {
            let [by_source, by_listener] =
                [EachKey::Source, EachKey::Listener].map(|key| each.by.contains(&key));
            let id = PathHash(stable_hash(format!("{}/", policy[class].path)));
            Some(Gate { id, rate: each.frequencies.connection_rate?, by_source, by_listener })
        });
        let of_class = |id: ClassId| {
            let rate = policy[id].terms.frequencies.connection_rate?;
            Some(Gate { id: policy[id].hash(), rate, by_source: false, by_listener: false })
        };
        let gates =
            of_copies.into_iter().chain(policy.lineage(class).filter_map(of_class)).collect();
        Entrance { port, source, leaf: tree.leaf_of(class), gates }
    };
    policy.syn_classes().map(entrance).collect()
}
