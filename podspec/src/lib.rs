//! Reads what Pods ask for.
