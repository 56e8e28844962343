//! The taildir and spooldir sources.
