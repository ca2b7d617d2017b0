//! The bracket scan with 256-bit vectors, for x86-64 processors that have them.
#![allow(unsafe_code)]

use super::nesting::{BLOCK, Masks, Nesting};
use std::arch::x86_64::*;

/// Proof that this processor has every instruction that the scan uses.
#[derive(Clone, Copy)]
pub(super) struct Avx2(());

impl Avx2 {
    #[inline]
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("pclmulqdq")
            && is_x86_feature_detected!("popcnt");
        present.then_some(Self(()))
    }

    #[inline]
    pub fn advance(self, nesting: &mut Nesting, bytes: &[u8]) -> Option<usize> {
        // SAFETY: `self` exists only if the features that `advance` enables were detected.
        unsafe { advance(nesting, bytes) }
    }
}

#[target_feature(enable = "avx2,pclmulqdq,popcnt")]
fn advance(nesting: &mut Nesting, bytes: &[u8]) -> Option<usize> {
    let prefix_xor =
        |bits| _mm_cvtsi128_si64(_mm_clmulepi64_si128::<0>(_mm_set_epi64x(0, bits as i64), _mm_set1_epi8(-1))) as u64;
    nesting.advance_with(bytes, |block| classify(block), prefix_xor)
}

#[target_feature(enable = "avx2")]
#[inline]
fn classify(block: &[u8; BLOCK]) -> Masks {
    // SAFETY: both types are 64 bytes of plain integers.
    let halves: [__m256i; 2] = unsafe { std::mem::transmute(*block) };
    let fold = |half| _mm256_or_si256(half, _mm256_set1_epi8(0x20));
    let folded = [fold(halves[0]), fold(halves[1])];
    let find = |[low, high]: [__m256i; 2], byte: u8| {
        let bits = |half| _mm256_movemask_epi8(_mm256_cmpeq_epi8(half, _mm256_set1_epi8(byte as i8))) as u32;
        u64::from(bits(low)) | u64::from(bits(high)) << 32
    };
    Masks {
        quotes: find(halves, b'"'),
        backslashes: find(halves, b'\\'),
        opens: find(folded, b'{'),
        closes: find(folded, b'}'),
    }
}
