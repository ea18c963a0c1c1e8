//! Holds the manual's examples, and the files in `configs`, against the product.

use std::path::{Path, PathBuf};

use clap::{CommandFactory, Parser};

use super::Cli;
use crate::config;

fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)).unwrap()
}

/// Each fenced block in `language`, with its page.
fn blocks(language: &str) -> Vec<(PathBuf, String)> {
    let docs = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs")).unwrap();
    let pages = docs
        .map(|entry| entry.unwrap().path())
        .filter(|page| page.extension().is_some_and(|one| one == "md"));
    let of_page = |page: PathBuf| {
        let text = read(&page);
        let fenced = text
            .split("```")
            .skip(1)
            .step_by(2)
            .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'));
        fenced.map(|block| (page.clone(), block.to_owned())).collect::<Vec<_>>()
    };
    pages.chain(["README.md".into()]).flat_map(of_page).collect()
}

/// Gives a part of a file, or a list of classes, the keys that it lacks.
fn completed(example: &str) -> String {
    let mut text =
        if example.starts_with("- ") { format!("classes:\n{example}") } else { example.into() };
    let head = [
        "interface: eth0",
        "capacity: 10 Gbit/s",
        "listeners: [9092, 9094, { port: 9091, role: replication }]",
        "log_dirs: /var/lib/kafka",
    ];
    for line in head {
        if !text.lines().any(|other| other.split(':').next() == line.split(':').next()) {
            text = format!("{line}\n{text}");
        }
    }
    text
}

fn fits_schema() -> impl Fn(&str) -> Result<(), String> {
    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    compiler.add_resource("urn:schema", serde_json::from_str(&config::schema()).unwrap()).unwrap();
    let index = compiler.compile("urn:schema", &mut schemas).unwrap();
    move |text| {
        schemas
            .validate(&serde_yaml::from_str(text).unwrap(), index)
            .map_err(|error| format!("{error:#}"))
    }
}

#[test]
fn every_file_passes_check_and_the_schema() {
    let (mut examples, fits) = (blocks("yaml"), fits_schema());
    examples.push(("configs/example.yaml".into(), read("configs/example.yaml")));
    assert!(examples.len() > 8);
    for (page, example) in examples {
        let text = completed(&example);
        assert_eq!(
            config::parse(&text).map(|config| config.warnings),
            Ok(Vec::new()),
            "{page:?}:\n{text}"
        );
        assert_eq!(fits(&text), Ok(()), "{page:?}:\n{text}");
    }
}

#[test]
fn the_schema_is_current_and_finds_slips() {
    assert!(
        read("configs/schema.json") == config::schema(),
        "copy the one that `kafka-enforcer generate` writes"
    );
    let fits = fits_schema();
    for slip in [
        "limt: 1 MB/s",
        "limit: 10M",
        "limit: { inn: 1 MB/s }",
        "weight: 0",
        "scope: all",
        "match: { topics: a }",
    ] {
        assert!(fits(&completed(&format!("- {{ name: default, {slip} }}"))).is_err(), "{slip}");
    }
}

#[test]
fn every_command_line_is_one_that_is_taken() {
    let mut seen = Vec::new();
    for (page, block) in blocks("sh") {
        for line in block.replace("\\\n", " ").lines() {
            let words = shlex::split(line).unwrap_or_else(|| panic!("{page:?}: {line}"));
            for command in words.split(|word| ["|", "&&", ">", ">>", "2>"].contains(&word.as_str()))
            {
                let command = command.strip_prefix(&["sudo".into()]).unwrap_or(command);
                if command.first().is_some_and(|program| program.ends_with("kafka-enforcer")) {
                    assert_eq!(
                        Cli::try_parse_from(command).err().map(|error| error.to_string()),
                        None,
                        "{page:?}: {line}"
                    );
                    seen.push(command[1].clone());
                }
            }
        }
    }
    assert!(seen.len() > 20);
    let reference = read("docs/operation.md");
    assert!(
        Cli::command()
            .get_subcommands()
            .all(|command| reference.contains(&format!("| `{}", command.get_name())))
    );
}
