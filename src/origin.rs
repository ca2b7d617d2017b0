//! Tells whether two closures are known to do the same. What a closure has captured cannot be compared.

use std::{any::TypeId, sync::Arc};

/// Where a closure came from. Two are equal only if they are one and the same, if they are of one type that captures
/// nothing, or if one closure made both.
#[derive(Clone, Debug)]
pub(crate) struct Origin {
    code: TypeId,
    /// Tells this closure from others of its type, unless there is nothing in which they could differ.
    instance: Option<Arc<()>>,
    maker: Option<Box<Origin>>,
}

impl Origin {
    pub fn of<F: 'static>(_: &F) -> Self {
        Self { code: TypeId::of::<F>(), instance: (size_of::<F>() > 0).then(Arc::default), maker: None }
    }

    /// Says which closure made this one, unless that is known already.
    pub fn made_by(&mut self, maker: &Self) {
        self.maker.get_or_insert_with(|| Box::new(maker.clone()));
    }
}

impl PartialEq for Origin {
    fn eq(&self, other: &Self) -> bool {
        let address = |origin: &Self| origin.instance.as_ref().map(Arc::as_ptr);
        self.code == other.code
            && (address(self) == address(other) || (self.maker.is_some() && self.maker == other.maker))
    }
}

/// A user's closure, which is equal to those of the same [`Origin`].
pub(crate) struct Closure<F: ?Sized> {
    pub origin: Origin,
    pub call: Arc<F>,
}

impl<F: ?Sized> Clone for Closure<F> {
    fn clone(&self) -> Self {
        Self { origin: self.origin.clone(), call: self.call.clone() }
    }
}

impl<F: ?Sized> PartialEq for Closure<F> {
    fn eq(&self, other: &Self) -> bool {
        self.origin == other.origin
    }
}
