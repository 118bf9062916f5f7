mod dim;
mod files;
