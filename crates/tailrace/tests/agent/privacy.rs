//! Who may read the files that hold event text.
