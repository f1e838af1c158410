//! Clients that are many, slow or stalled.
