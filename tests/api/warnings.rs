//! Captures what the library logs.

use std::{
    io,
    sync::{Arc, LazyLock, Mutex},
};
use tracing::{
    Dispatch, Level,
    subscriber::{DefaultGuard, NoSubscriber},
};

/// The warnings and errors that this thread logs while it lives.
pub struct Warnings {
    text: Text,
    _installed: DefaultGuard,
}

#[derive(Clone, Default)]
struct Text(Arc<Mutex<Vec<u8>>>);

impl io::Write for Text {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Warnings {
    pub fn capture() -> Self {
        Self::down_to(Level::WARN)
    }

    pub fn down_to(level: Level) -> Self {
        // While there is only one subscriber, tracing lets a thread that has none turn a log line off for all.
        static SECOND: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(NoSubscriber::new()));
        LazyLock::force(&SECOND);
        let text = Text::default();
        let writer = text.clone();
        let subscriber = tracing_subscriber::fmt().with_max_level(level).without_time();
        Self {
            text,
            _installed: tracing::subscriber::set_default(subscriber.with_writer(move || writer.clone()).finish()),
        }
    }

    /// The lines since the last call. Each starts with its level.
    pub fn take(&self) -> Vec<String> {
        let text = String::from_utf8(std::mem::take(&mut self.text.0.lock().unwrap())).unwrap();
        text.lines().map(|line| line.trim().to_owned()).collect()
    }

    /// Takes the lines, of which each must have its text.
    #[track_caller]
    pub fn expect(&self, texts: &[&str]) {
        let lines = self.take();
        let all_match = lines.iter().zip(texts).all(|(line, text)| line.contains(text));
        assert!(lines.len() == texts.len() && all_match, "{lines:#?}");
    }
}
