//! What reaches the driver, and what is refused before it. These tests use the real API, checks and
//! C++ host code over a driver that only records, so they need no GPU and show nothing of results.

mod ada;
mod attention;
mod automatic;
mod buffers;
mod building;
mod calls;
mod checkpoints;
mod custom;
mod deploying;
mod format1;
mod fusion;
mod grouped;
mod layers;
mod linear;
mod log;
mod norm;
mod nvfp4_output;
mod old_folders;
mod options;
mod own_buffers;
mod packed;
mod planning;
mod recorder;
mod recording;
mod restricted;
mod routing;
mod scales;
mod sizes;
mod slices;
mod tuning_files;
mod weights;
