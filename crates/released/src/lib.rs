//! Stands for a user's project that was written against the last release, which `COMMIT` names.
//!
//! It has no code of its own. `scripts/check-released-examples` puts that release's examples here, and
//! checks them against today's crates. As a member of the workspace, it shares all their builds.
