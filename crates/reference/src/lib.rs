//! The plain interpreter that pellucid is checked against.
