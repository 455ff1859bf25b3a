//! The plugin against the scripted runtime on a real socket, and its framing alone.

#![cfg(test)]

mod bad_input;
mod events;
mod framing;
mod handshake;
mod resources;
mod rig;
