//! Row builders for one schema, which the threads share.

use arrow_schema::SchemaRef;
use parking_lot::Mutex;
use tailrace_rows::{Growth, Mapping, Rows};

/// One builder for each thread that has needed one.
pub(crate) struct Builders {
    mapping: Mapping,
    pub schema: SchemaRef,
    pub growth: Growth,
    idle: Mutex<Vec<Rows>>,
}

impl Builders {
    /// The error says why events cannot fill this schema.
    pub fn new(mapping: &Mapping, schema: &SchemaRef, growth: Growth) -> Result<Self, String> {
        let idle = Mutex::new(vec![Rows::growing(mapping, schema.clone(), &growth)?]);
        Ok(Self { mapping: mapping.clone(), schema: schema.clone(), growth, idle })
    }

    pub fn take(&self) -> Result<Rows, String> {
        let idle = self.idle.lock().pop();
        idle.map_or_else(|| Rows::growing(&self.mapping, self.schema.clone(), &self.growth), Ok)
    }

    pub fn put_back(&self, rows: Rows) {
        self.idle.lock().push(rows);
    }
}
