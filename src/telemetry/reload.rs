//! The metrics of reloading.

use metrics::{Gauge, Label};

pub(crate) struct ReloadMetrics {
    pub(crate) refused: Gauge,
}

impl ReloadMetrics {
    pub(crate) fn new() -> Self {
        let labels = Vec::<Label>::new();
        Self {
            refused: metric!(gauge "redflect_reload_refused", "1 if the latest reload was refused, else 0.", labels),
        }
    }
}
