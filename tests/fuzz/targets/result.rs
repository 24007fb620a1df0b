//! A server's result, through every kind of shaping.
#![no_main]

use std::sync::{Arc, LazyLock};

use callward_engine::bundle::Bundle;
use callward_engine::contract::{Shape, result_of};
use callward_engine::labels::Environment;
use callward_engine::limits::Limits;
use callward_engine::policy::read_file;
use callward_engine::{Engine, Rehearsal};
use jiff::Timestamp;
use serde::de::IgnoredAny;

static SHAPES: LazyLock<Vec<Arc<Shape>>> = LazyLock::new(|| {
    let policies = read_file(include_bytes!("request.yaml")).unwrap();
    let engine = Engine::new(&Bundle::local(Environment::Staging, policies), Limits::default());
    let shapes = ["search", "get"].into_iter().flat_map(|tool| {
        let rehearsal = Rehearsal { tool, ..Rehearsal::default() };
        let judgement = engine.as_ref().unwrap().rehearse(&rehearsal, Timestamp::UNIX_EPOCH);
        judgement.unwrap().effects.unwrap().shapes
    });
    shapes.collect()
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    result_of(bytes, 128);
    let is_object =
        bytes.starts_with(b"{") && serde_json::from_slice::<serde_json::Value>(bytes).is_ok();
    for shape in SHAPES.iter() {
        if let Ok(shaped) = shape.body(bytes, false, Default::default()) {
            assert!(!is_object || serde_json::from_slice::<IgnoredAny>(&shaped).is_ok());
        }
        if let Ok(Ok(shaped)) =
            str::from_utf8(bytes).map(|text| shape.answer(text, Default::default()))
        {
            serde_json::from_str::<IgnoredAny>(&shaped).unwrap();
        }
    }
});
