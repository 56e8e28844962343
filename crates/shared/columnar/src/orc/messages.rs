//! The messages of `orc_proto.proto`, with the fields that are written.

use prost::Message;

/// Declares proto2 messages, one field to a line: its number, its name, its Rust type and its Protobuf type.
macro_rules! messages {
    ($($name:ident { $($tag:literal $field:ident: $rust:ty [$($proto:tt)*])* })*) => {$(
        #[derive(Clone, PartialEq, Message)]
        pub(super) struct $name {
            $(#[prost($($proto)*, tag = $tag)] pub $field: $rust,)*
        }
    )*};
}

messages! {
    PostScript {
        1 footer_length: u64 [uint64, required]
        2 compression: u32 [uint32, required]
        3 compression_block_size: u64 [uint64, required]
        4 version: Vec<u32> [uint32, repeated]
        5 metadata_length: u64 [uint64, required]
        6 writer_version: u32 [uint32, required]
        8000 magic: String [string, required]
    }
    Footer {
        1 header_length: u64 [uint64, required]
        2 content_length: u64 [uint64, required]
        3 stripes: Vec<StripeInformation> [message, repeated]
        4 types: Vec<Type> [message, repeated]
        6 number_of_rows: u64 [uint64, required]
        7 statistics: Vec<ColumnStatistics> [message, repeated]
        8 row_index_stride: u32 [uint32, required]
        9 writer: u32 [uint32, required]
        11 calendar: u32 [uint32, required]
        12 software_version: String [string, required]
    }
    StripeInformation {
        1 offset: u64 [uint64, required]
        2 index_length: u64 [uint64, required]
        3 data_length: u64 [uint64, required]
        4 footer_length: u64 [uint64, required]
        5 number_of_rows: u64 [uint64, required]
    }
    Type {
        1 kind: u32 [uint32, required]
        2 subtypes: Vec<u32> [uint32, repeated]
        3 field_names: Vec<String> [string, repeated]
        5 precision: Option<u32> [uint32, optional]
        6 scale: Option<u32> [uint32, optional]
    }
    Metadata {
        1 stripes: Vec<StripeStatistics> [message, repeated]
    }
    StripeStatistics {
        1 columns: Vec<ColumnStatistics> [message, repeated]
    }
    StripeFooter {
        1 streams: Vec<StreamInformation> [message, repeated]
        2 columns: Vec<ColumnEncoding> [message, repeated]
        3 writer_timezone: String [string, required]
    }
    StreamInformation {
        1 kind: u32 [uint32, required]
        2 column: u32 [uint32, required]
        3 length: u64 [uint64, required]
    }
    ColumnEncoding {
        1 kind: u32 [uint32, required]
    }
    ColumnStatistics {
        1 number_of_values: u64 [uint64, required]
        2 integers: Option<IntegerStatistics> [message, optional]
        3 doubles: Option<DoubleStatistics> [message, optional]
        4 strings: Option<StringStatistics> [message, optional]
        5 booleans: Option<BucketStatistics> [message, optional]
        6 decimals: Option<DecimalStatistics> [message, optional]
        7 dates: Option<DateStatistics> [message, optional]
        8 binaries: Option<BinaryStatistics> [message, optional]
        9 timestamps: Option<TimestampStatistics> [message, optional]
        10 has_null: bool [bool, required]
    }
    IntegerStatistics {
        1 minimum: Option<i64> [sint64, optional]
        2 maximum: Option<i64> [sint64, optional]
    }
    DoubleStatistics {
        1 minimum: Option<f64> [double, optional]
        2 maximum: Option<f64> [double, optional]
        3 sum: f64 [double, required]
    }
    StringStatistics {
        1 minimum: Option<String> [string, optional]
        2 maximum: Option<String> [string, optional]
        3 sum: i64 [sint64, required]
    }
    BucketStatistics {
        1 count: Vec<u64> [uint64, repeated]
    }
    DecimalStatistics {
        1 minimum: Option<String> [string, optional]
        2 maximum: Option<String> [string, optional]
    }
    DateStatistics {
        1 minimum: Option<i32> [sint32, optional]
        2 maximum: Option<i32> [sint32, optional]
    }
    BinaryStatistics {
        1 sum: i64 [sint64, required]
    }
    TimestampStatistics {
        3 minimum_utc: Option<i64> [sint64, optional]
        4 maximum_utc: Option<i64> [sint64, optional]
    }
}

/// The values of `Type.Kind`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Boolean = 0,
    Byte = 1,
    Short = 2,
    Int = 3,
    Long = 4,
    Float = 5,
    Double = 6,
    String = 7,
    Binary = 8,
    Timestamp = 9,
    List = 10,
    Map = 11,
    Struct = 12,
    Decimal = 14,
    Date = 15,
}

/// The values of `Stream.Kind`.
#[derive(Debug, Clone, Copy)]
pub(super) enum StreamKind {
    Present = 0,
    Data = 1,
    Length = 2,
    Secondary = 5,
}
