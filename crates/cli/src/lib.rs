//! The pellucid command.
