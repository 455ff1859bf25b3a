//! Resizes pods from their load.
