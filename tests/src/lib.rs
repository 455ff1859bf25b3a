//! Scripted peers, and the end-to-end tests on the lab.
