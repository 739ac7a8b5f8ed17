//! Tells people and programs what happened. Everything here is fed by events, and decides nothing.

pub mod events_file;
pub mod hook;
pub mod log;

use crate::model::event::{Event, Level};
use events_file::EventsFile;
use log::Log;

/// The log and, unless this is a dry run, the events file.
pub struct Reporter {
    pub log: Log,
    pub file: Option<EventsFile>,
}

impl Reporter {
    pub fn tell(&mut self, event: &Event) {
        self.log.event(event);
        if let Some(complaint) = self.file.as_mut().and_then(|file| file.append(event)) {
            self.log.remark(Level::Error, &complaint);
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::model::{event::Kind, verdict::label};

    #[test]
    fn the_manual_has_every_event_with_its_level() {
        let manual = include_str!("../../docs/events.md");
        for kind in Kind::ALL {
            let row = format!("| `{}` | {} |", label(kind), label(kind.level()));
            assert!(manual.contains(&row), "docs/events.md lacks {row}");
        }
    }
}
