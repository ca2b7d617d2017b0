//! Why an informer, or the group that it is in, has stopped.

use crate::error::{Error, ErrorKind};

#[derive(Clone)]
pub(crate) enum Stop {
    /// By `Informer::shutdown`.
    Shutdown,
    FactoryShutdown,
    /// No handle, request or hold is left.
    Unwanted,
    /// The informer's future was dropped.
    Abandoned,
    /// The settings would mirror something other than was asked for, so the informer never started.
    Invalid(Error),
}

impl Stop {
    /// The error for whoever still wants something of `subject`.
    pub fn error(&self, subject: &str) -> Error {
        let reason = match self {
            Self::Shutdown => "it was shut down",
            Self::FactoryShutdown => "the factory was shut down",
            Self::Unwanted => "its last handle, request or hold is gone",
            Self::Abandoned => "its future was dropped",
            Self::Invalid(error) => return error.clone().within(subject),
        };
        Error::new(ErrorKind::Stopped, format!("{subject} has stopped, since {reason}"))
    }
}
