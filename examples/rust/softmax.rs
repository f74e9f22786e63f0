//! Judges two softmax kernels through the C interface, with no crates:
//!
//!     rustc --edition 2021 softmax.rs -L "$(pkg-config --variable=libdir halfulp)"

use std::ffi::{c_void, CStr};
use std::os::raw::{c_char, c_int};
use std::ptr::{null, null_mut};

type Handle = *mut c_void;
type Name = *const c_char;

#[repr(C)]
#[derive(Clone, Copy)]
struct Type {
    dtype: Name,
    rank: usize,
    shape: *const i64,
}

#[rustfmt::skip]
#[link(name = "halfulp")]
extern "C" {
    fn halfulp_message() -> Name;
    fn halfulp_tensor_create(of: Type, data: *const c_void, bytes: usize, tensor: *mut Handle) -> c_int;
    fn halfulp_tensor_free(tensor: Handle);
    fn halfulp_tensors_create(tensors: *mut Handle) -> c_int;
    fn halfulp_tensors_put(tensors: Handle, name: Name, tensor: Handle) -> c_int;
    fn halfulp_tensors_free(tensors: Handle);
    fn halfulp_tape_create(tape: *mut Handle) -> c_int;
    fn halfulp_tape_seal(tape: Handle, model: *mut Handle) -> c_int;
    fn halfulp_tape_free(tape: Handle);
    fn halfulp_input(tape: Handle, name: Name, of: Type, value: *mut u64) -> c_int;
    fn halfulp_apply(tape: Handle, operation: Name, operands: *const u64, operand_count: usize,
        attributes: *const c_void, attribute_count: usize, results: *mut u64, result_count: usize) -> c_int;
    fn halfulp_output(tape: Handle, value: u64, name: Name) -> c_int;
    fn halfulp_model_free(model: Handle);
    fn halfulp_check(model: Handle, inputs: Handle, against: Handle, options: *const c_void,
        report: *mut Handle) -> c_int;
    fn halfulp_report_text(report: Handle, text: *mut Name) -> c_int;
    fn halfulp_report_free(report: Handle);
}

macro_rules! name {
    ($text:literal) => {
        concat!($text, "\0").as_ptr().cast()
    };
}

unsafe fn string(text: Name) -> String {
    CStr::from_ptr(text).to_string_lossy().into_owned()
}

unsafe fn succeeded(status: c_int) -> Result<(), String> {
    match status {
        0 => Ok(()),
        _ => Err(string(halfulp_message())),
    }
}

/// A handle, and the function that frees it.
struct Owned(Handle, unsafe extern "C" fn(Handle));

impl Drop for Owned {
    fn drop(&mut self) {
        unsafe { self.1(self.0) }
    }
}

unsafe fn named(name: Name, of: Type, data: &[f32]) -> Result<Owned, String> {
    let mut tensor = Owned(null_mut(), halfulp_tensor_free);
    let mut tensors = Owned(null_mut(), halfulp_tensors_free);
    succeeded(halfulp_tensor_create(of, data.as_ptr().cast(), 4 * data.len(), &mut tensor.0))?;
    succeeded(halfulp_tensors_create(&mut tensors.0))?;
    succeeded(halfulp_tensors_put(tensors.0, name, tensor.0))?;
    Ok(tensors)
}

const SHAPE: [i64; 2] = [8, 100];

/// The report on `y` as the softmax of `x`.
fn judge(x: &[f32], y: &[f32]) -> Result<String, String> {
    let shape = SHAPE;
    let of = Type { dtype: name!("f32"), rank: shape.len(), shape: shape.as_ptr() };
    let mut tape = Owned(null_mut(), halfulp_tape_free);
    let mut model = Owned(null_mut(), halfulp_model_free);
    let mut report = Owned(null_mut(), halfulp_report_free);
    let (mut input, mut output, mut text) = (0, 0, null());
    unsafe {
        succeeded(halfulp_tape_create(&mut tape.0))?;
        succeeded(halfulp_input(tape.0, name!("x"), of, &mut input))?;
        succeeded(halfulp_apply(tape.0, name!("softmax"), &input, 1, null(), 0, &mut output, 1))?;
        succeeded(halfulp_output(tape.0, output, name!("y")))?;
        succeeded(halfulp_tape_seal(tape.0, &mut model.0))?;

        let (inputs, results) = (named(name!("x"), of, x)?, named(name!("y"), of, y)?);
        succeeded(halfulp_check(model.0, inputs.0, results.0, null(), &mut report.0))?;
        succeeded(halfulp_report_text(report.0, &mut text))?;
        Ok(string(text))
    }
}

/// A kernel that sums the first `summed` terms of each row.
fn softmax(x: &[f32], summed: usize) -> Vec<f32> {
    let rows = x.chunks(SHAPE[1] as usize).flat_map(|row| {
        let top = row.iter().copied().fold(f32::MIN, f32::max);
        let sum: f32 = row[..summed].iter().map(|a| (a - top).exp()).sum();
        row.iter().map(move |a| (a - top).exp() / sum)
    });
    rows.collect()
}

fn main() -> Result<(), String> {
    let x: Vec<f32> = (0..SHAPE[0] * SHAPE[1]).map(|i| 3.0 * (i as f32).sin()).collect();
    println!("{}", judge(&x, &softmax(&x, 100))?);
    println!("{}", judge(&x, &softmax(&x, 96))?); // vectors of 8, and the remainder forgotten
    Ok(())
}
