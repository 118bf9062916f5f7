mod casts;
mod dim;
mod files;
