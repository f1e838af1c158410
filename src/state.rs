//! What a running sidecar's listeners and routines share.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::batch::Loader;
use crate::warm::Jobs;

pub struct Running {
    pub loader: Arc<Loader>,
    pub ready: Arc<AtomicBool>,
    pub jobs: Jobs,
}
