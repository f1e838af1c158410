//! What a running sidecar's listeners and routines share.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::load::loader::Loader;
use crate::load::warm::Jobs;

pub struct Running {
    pub loader: Arc<Loader>,
    pub ready: Arc<AtomicBool>,
    pub jobs: Jobs,
}
