//! Dump inspection, comparison, bisection and reports for pellucid.
