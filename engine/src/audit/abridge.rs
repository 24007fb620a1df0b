//! A record can hold megabytes of arguments. Padding must not keep a call out of the store, so such a
//! line is shipped without its long fields.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::write_open;

/// A longer line is abridged.
pub const LONGEST_SHIPPED: usize = 128 * 1024;
const LONGEST_KEPT_FIELD: usize = 4 * 1024;

/// The same line and link, with the names of the fields that were left out in `abridged`.
pub fn abridge(line: &[u8]) -> serde_json::Result<Vec<u8>> {
    let mut fields: BTreeMap<&str, &RawValue> = serde_json::from_slice(line)?;
    let link = ["seq", "prev", "hash"].map(|name| (name, fields.remove(name)));
    let is_long = |_: &&str, value: &mut &RawValue| value.get().len() > LONGEST_KEPT_FIELD;
    let left_out: Vec<_> = fields.extract_if(.., is_long).map(|(name, _)| name).collect();
    let left_out = serde_json::value::to_raw_value(&left_out)?;
    fields.insert("abridged", &left_out);
    let mut out = Vec::new();
    write_open(&fields, &mut out)?;
    for (name, value) in link {
        out.extend(format!(r#","{name}":{}"#, value.map_or("null", RawValue::get)).bytes());
    }
    out.extend_from_slice(b"}\n");
    Ok(out)
}
