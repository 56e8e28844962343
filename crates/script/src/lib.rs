//! The script interceptor, which runs VRL.
