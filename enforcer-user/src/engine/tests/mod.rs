mod classing;
mod cluster;
mod control;
mod proposals;
mod sharing;
mod succession;

use super::tree::Tree;
use super::*;

/// On a link that shapes to exactly 99 MB/s.
fn policy(classes: &str) -> Policy {
    let text =
        format!("interface: e\ncapacity: 106215470\nlisteners: [9092, 9093]\nclasses: {classes}");
    crate::config::parse(&text).unwrap().policy
}

fn id(policy: &Policy, path: &str) -> ClassId {
    policy.ids().find(|&id| policy[id].path == path).unwrap()
}

const TENANTS: &str = "
  - { name: etl, match: { topic: etl }, limit: 30 MB/s }
  - name: pay
    reservation: 40 MB/s
    weight: 4
    classes:
      - { name: a, match: { topic: a }, reservation: 10 MB/s }
      - { name: b, match: { topic: b }, weight: 2 }";
