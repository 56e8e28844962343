//! What a release stored opens whole in this build and is carried on.
