//! Output file formats, serializers and codecs.
