//! Remembers what was worked out for the causes of recent hits.

use std::sync::Arc;

use super::Cause;

const SLOTS: usize = 64;

/// Neighbouring hits share their causes, so an address finds most of them without reading any text.
pub struct CauseMemo<T>([Option<(Arc<Cause>, T)>; SLOTS]);

impl<T> Default for CauseMemo<T> {
    fn default() -> Self {
        CauseMemo([const { None }; SLOTS])
    }
}

impl<T: Copy> CauseMemo<T> {
    pub fn get(&self, cause: &Arc<Cause>) -> Option<T> {
        let (known, value) = self.0[slot(cause)].as_ref()?;
        Arc::ptr_eq(known, cause).then_some(*value)
    }

    /// It holds on to the cause, so that no other can get its address.
    pub fn insert(&mut self, cause: &Arc<Cause>, value: T) {
        self.0[slot(cause)] = Some((cause.clone(), value));
    }
}

fn slot(cause: &Arc<Cause>) -> usize {
    Arc::as_ptr(cause).addr() / size_of::<Cause>() % SLOTS
}
