//! Programs that embed pellucid.
