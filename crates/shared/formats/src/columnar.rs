//! The choice of Parquet or ORC. Those files hold rows, and `tailrace-columnar` writes them.
//!
//! A sink stores these types with each open file, so new variants go last.

use serde::{Deserialize, Serialize};

use crate::codec::Codec;

/// How a Parquet or ORC file is laid out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Columnar {
    /// Which of the two it is.
    pub file_type: ColumnarType,
    /// What compresses its pages or streams.
    pub codec: ColumnarCodec,
    /// Whose readers it must suit.
    pub dialect: Dialect,
}

/// A value of `hdfs.fileType` whose files hold rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ColumnarType {
    /// Apache Parquet.
    Parquet,
    /// Apache ORC.
    Orc,
}

/// The codecs that both formats have.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ColumnarCodec {
    /// No compression.
    None,
    /// Snappy.
    Snappy,
    /// What Parquet calls gzip, and ORC zlib.
    Deflate,
    /// Zstandard.
    Zstd,
}

/// How Parquet holds timestamps and decimals.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Dialect {
    /// As its specification advises.
    Standard,
    /// In the older ways, which every version of Hive reads.
    Hive,
}

impl ColumnarType {
    /// As `hdfs.fileType` spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Parquet => "Parquet",
            Self::Orc => "ORC",
        }
    }

    pub(crate) fn extension(self) -> &'static str {
        match self {
            Self::Parquet => ".parquet",
            Self::Orc => ".orc",
        }
    }

    /// A codec that every reader of the format has.
    pub(crate) fn default_codec(self) -> ColumnarCodec {
        match self {
            Self::Parquet => ColumnarCodec::Snappy,
            Self::Orc => ColumnarCodec::Deflate,
        }
    }
}

impl ColumnarCodec {
    pub(crate) const NAMES: &str = "snappy, gzip, zlib, zstd, none";

    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        match (text.to_ascii_lowercase().as_str(), Codec::parse(text)) {
            ("none" | "uncompressed", _) => Ok(Self::None),
            ("zlib", _) | (_, Ok(Codec::Gzip | Codec::Default | Codec::Deflate)) => Ok(Self::Deflate),
            (_, Ok(Codec::Snappy)) => Ok(Self::Snappy),
            (_, Ok(Codec::Zstd)) => Ok(Self::Zstd),
            _ => Err(format!("for Parquet and ORC it must be one of {}", Self::NAMES)),
        }
    }
}
