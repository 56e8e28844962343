//! What a release stored on real servers opens whole in this build and is carried on.
