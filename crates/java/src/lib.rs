//! Java's meaning of regexes, dates, time zones, charsets and key stores.
