//! The stored form of an object: a byte string of pieces, many of which refer to a shared dictionary.
//!
//! A piece is a bracket, a packed value, or text. Text, shared or literal, is always whole tokens: one value; or a
//! run of elements; or a run of members, which may end in a key and its colon. Commas between pieces are implied.
//! docs/architecture.md has an annotated tape, and explains the words that these comments use.
//!
//! # Safety
//!
//! Fragments are read without a lock, which needs `unsafe`. No use of what this module exports can break what that
//! rests on:
//!
//! 1. A [`Tape`] has a [`Stake`], which is one count on a fragment for each piece that refers to it. Tapes share a
//!    stake only if they have the same ids, and its counts are given back when the last of them is dropped. A fragment
//!    is freed only when its count is zero. Counts and stakes change only under the dictionary's lock.
//! 2. A [`Builder`] holds that lock, so no fragment that it meets can be freed before it has taken its counts. An id
//!    that it finds in the dictionary never leaves it, and it checks the owner of every piece that it copies.
//! 3. A tape is written only by the builder, in whole pieces. The builder takes no offsets from its caller: it knows
//!    itself where the last value, the current run and each open container lie.
//! 4. [`Pieces`] starts at the first piece of a tape and moves by whole pieces, so every id that it reads was written
//!    as an id. It is the only way from a tape to the text of a fragment.
//!
//! Debug builds check all four whenever a tape is made or dropped.
#![allow(unsafe_code)]

mod account;
mod builder;
mod compressed;
mod dictionary;
mod format;
mod fragments;
mod packed;
mod pieces;
mod restamp;
mod sightings;
mod stakes;
mod template;
mod verify;

pub(super) use account::Account;
pub(crate) use account::Usage;
pub(super) use builder::{Builder, Hash, MAX_OPEN, Sighting, Target};
pub(super) use compressed::{MIN_LZ4, delta};
pub(super) use dictionary::Dictionary;
pub(super) use packed::{MAX_DIGEST, Packed};
pub(super) use pieces::{Fragment, Piece, Pieces};
pub(super) use restamp::OwnTexts;
pub(super) use template::Template;

use super::stored::Layout;
use stakes::Stake;
use std::sync::Arc;

/// A string that the object keeps outside its pieces.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Own {
    Name,
    Uid,
    Version,
}

/// Free-form bytes followed by pieces, and the counts that keep their fragments alive.
pub(super) struct Tape {
    account: Arc<Account>,
    bytes: Box<[u8]>,
    stake: Stake,
    json_len: u32,
    prefix_len: u16,
    /// Nothing here reads it. It lies in the tape only because beside it there would be padding.
    pub layout: Layout,
}

impl Tape {
    #[inline]
    pub fn prefix(&self) -> &[u8] {
        &self.bytes[..self.prefix_len.into()]
    }

    #[inline]
    pub fn pieces(&self) -> Pieces<'_> {
        // SAFETY: a builder of this dictionary wrote the pieces, and the stake is held while `self` is borrowed.
        unsafe { Pieces::new(&self.dictionary().fragments, &self.bytes[self.prefix_len.into()..]) }
    }

    /// Starts loading the fragments into the processor's cache, for a caller that is about to read them all.
    ///
    /// They lie all over the heap. A reader that branches on each would wait for one miss after another, which is most
    /// of the time that an update or a whole decode takes. Nothing here depends on a load, so the misses overlap.
    #[inline]
    pub fn prefetch(&self) {
        let fragments = &self.dictionary().fragments;
        format::for_each_id(self.pieces().bytes(), |id| {
            // SAFETY: the stake keeps the tape's ids in use while `self` is borrowed.
            let text = unsafe { fragments.slot(id) }.text();
            [0, text.len() / 2, text.len()].into_iter().for_each(|at| prefetch(text.as_ptr().wrapping_add(at)));
        });
    }

    pub fn account(&self) -> &Arc<Account> {
        &self.account
    }

    #[inline]
    pub fn dictionary(&self) -> &Arc<Dictionary> {
        &self.account.dictionary
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn json_len(&self) -> usize {
        self.json_len as usize
    }

    /// Whether equal bytes in the two tapes stand for equal pieces.
    pub fn shares_dictionary(&self, other: &Self) -> bool {
        Arc::ptr_eq(self.dictionary(), other.dictionary())
    }

    /// True only if the contents are equal; equal contents may be stored differently.
    pub fn is_identical(&self, other: &Self) -> bool {
        self.shares_dictionary(other) && self.bytes == other.bytes
    }
}

impl Drop for Tape {
    fn drop(&mut self) {
        let (mut dictionary, pieces) = (self.dictionary().lock(), self.pieces().bytes());
        verify::tape(&dictionary, pieces);
        if dictionary.ledger.stakes.leave(self.stake) {
            // SAFETY: the stake has a count for each id, and no other tape has the stake.
            format::for_each_id(pieces, |id| unsafe { dictionary.release(id) });
        }
        self.account.count(&mut dictionary, self.len(), self.json_len(), usize::strict_sub);
        dictionary.settle();
    }
}

/// Only a hint, which other processors do without.
#[inline(always)]
fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch of any address neither faults nor changes anything.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch of any address neither faults nor changes anything.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    _ = address;
}
