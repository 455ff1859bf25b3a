//! The log of the commands that keep running: one JSON object a line, on standard error.

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(clap::Args)]
pub(crate) struct Logging {
    /// The least severe messages to log: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: Level,
}

impl Logging {
    pub(crate) fn start(&self) {
        // numapod words each failure of a library itself, once.
        let targets = Targets::new().with_target("numapod", self.log_level);
        let lines =
            tracing_subscriber::fmt::layer().json().flatten_event(true).with_target(false).with_writer(std::io::stderr);
        tracing_subscriber::registry().with(lines).with(targets).init();
    }
}
