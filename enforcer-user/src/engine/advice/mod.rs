//! What `doctor`, `import-quotas` and `suggest` propose. None of it runs in the daemon.

mod diagnosis;
mod quotas;
mod suggestion;

pub use diagnosis::diagnose;
pub use quotas::import;
pub use suggestion::Survey;
