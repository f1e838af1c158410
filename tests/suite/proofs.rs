//! Freshness and uniqueness are claimed only where they are proved.
