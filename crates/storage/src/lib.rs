//! Folders of files on local disk and HDFS.
