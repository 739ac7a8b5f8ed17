//! Everywhere that an event goes, besides the store.

use crate::{
    config::Config,
    model::event::{Event, Level},
    report::{events_file::EventsFile, log::Log, metrics::Metrics},
};

use super::{errands::Errands, warden::Mode};

pub struct Outlets {
    pub log: Log,
    pub metrics: Option<Metrics>,
    pub errands: Errands,
    mode: Mode,
    file: Option<EventsFile>,
}

impl Outlets {
    pub fn new(config: &Config, mode: Mode, metrics: Option<Metrics>, errands: Errands) -> Self {
        let mut outlets = Self { log: Log::Text, metrics, errands, mode, file: None };
        outlets.configure(config);
        outlets
    }

    pub fn configure(&mut self, config: &Config) {
        self.log = Log::new(config.log.format);
        self.file = (self.mode == Mode::Act).then(|| EventsFile::new(config.log.events.clone()));
        self.errands.set_hooks(&config.hooks);
        if let Some(metrics) = &mut self.metrics {
            metrics.configure(config);
        }
    }

    pub fn tell(&mut self, event: &Event) {
        self.log.event(event);
        if let Some(complaint) = self.file.as_mut().and_then(|file| file.append(event)) {
            self.log.remark(Level::Error, &complaint);
        }
        if let Some(metrics) = &self.metrics {
            metrics.count(event);
        }
        if self.mode == Mode::Act {
            self.errands.follow(event);
        }
    }
}
