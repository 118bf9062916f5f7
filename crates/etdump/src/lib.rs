//! Writes and reads the ETDump format.
