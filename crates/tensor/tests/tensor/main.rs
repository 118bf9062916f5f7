mod casts;
mod dim;
mod files;
mod staged;
