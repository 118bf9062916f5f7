//! What spells out ATen's operators where ONNX has nothing for it.

use std::cmp::Ordering;

use pellucid_tensor::Tensor;

use super::search::{order, rank_lanes};
use super::{Operator, many};
use crate::call::Call;
use crate::error::{Result, ensure};
use crate::layout::size;
use crate::number::{Number, by_kind};

pub const OPERATORS: &[Operator] = &[
    many("Assert", 1, "what min max", assert),
    many("TopK", 2, "axis largest sorted method", |c| by_kind!(c.input(0)?.dtype(), top_k(c))),
];

fn assert(call: &Call) -> Result<Vec<Tensor>> {
    let (what, found) = (call.text("what")?, call.scalar::<i128>(0)?);
    let (min, max) = (call.int("min", i64::MIN)?, call.int("max", i64::MAX)?);
    let bounded = call.has("min") || call.has("max");
    ensure!(bounded || found == 1, "expected {what} to hold, found it false");
    ensure!(found >= min.into(), "expected {what} to be at least {min}, found {found}");
    ensure!(found <= max.into(), "expected {what} to be at most {max}, found {found}");
    Ok(Vec::new())
}

/// ONNX's `TopK` takes the first of equal elements. This takes those that PyTorch does on Linux,
/// which follow from its algorithms: GNU's for `topk` and `mode`, and its own for `kthvalue`.
fn top_k<T: Number>(call: &Call) -> Result<Vec<Tensor>> {
    /// Below this share of a lane, `topk` keeps a heap.
    const FEW: usize = 64;
    let (axis, k) = (call.axis(-1, call.input(0)?)?, size(call.scalar::<i128>(1)?)?);
    let (largest, sorted) = (call.flag("largest", true)?, call.flag("sorted", true)?);
    let method = call.choice("method", &["select", "quickselect", "sort"])?;
    rank_lanes(call, axis, k, &|lane: &[T], items| {
        let by = Order(
            |a: usize, b: usize| {
                if largest { order(lane[b], lane[a]) } else { order(lane[a], lane[b]) }
            },
        );
        match method {
            "quickselect" => by.quickselect(items, k - 1),
            "sort" => by.introsort(items),
            _ if k * FEW <= items.len() => by.partial_sort(items, k),
            _ => {
                by.introselect(items, k - 1);
                by.introsort(&mut items[..if sorted { k - 1 } else { 0 }]);
            }
        }
    })
}

/// A comparison of indices, with the algorithms that use it.
struct Order<F>(F);

impl<F: Fn(usize, usize) -> Ordering> Order<F> {
    fn less(&self, a: usize, b: usize) -> bool {
        self.0(a, b).is_lt()
    }

    /// Like the insertion sort that finishes each algorithm, it is stable.
    fn finish(&self, items: &mut [usize]) {
        items.sort_by(|&a, &b| self.0(a, b));
    }

    /// Hoare's scans around the pivot at 0, from just inside these places. Gives where they stop.
    fn scan(&self, items: &mut [usize], mut low: usize, mut high: usize) -> (usize, usize) {
        loop {
            (low, high) = (low + 1, high - 1);
            while self.less(items[low], items[0]) {
                low += 1;
            }
            while self.less(items[0], items[high]) {
                high -= 1;
            }
            if low >= high {
                return (low, high);
            }
            items.swap(low, high);
        }
    }

    /// Splits around the median of the second, the middle and the last item.
    fn partition(&self, items: &mut [usize]) -> usize {
        let (a, b, c) = (1, items.len() / 2, items.len() - 1);
        let less = |i: usize, j: usize| self.less(items[i], items[j]);
        let median = match (less(a, b), less(b, c), less(a, c)) {
            (true, true, _) | (false, false, false) => b,
            (true, false, true) | (false, true, false) => c,
            (true, false, false) | (false, _, true) => a,
        };
        items.swap(0, median);
        self.scan(items, 0, items.len()).0
    }

    fn introselect(&self, mut items: &mut [usize], mut nth: usize) {
        let mut depth = 2 * items.len().ilog2();
        while items.len() > 3 {
            if depth == 0 {
                self.heap_select(items, nth + 1);
                return items.swap(0, nth);
            }
            depth -= 1;
            let cut = self.partition(items);
            (items, nth) =
                if cut <= nth { (&mut items[cut..], nth - cut) } else { (&mut items[..cut], nth) };
        }
        self.finish(items);
    }

    fn introsort(&self, items: &mut [usize]) {
        self.presort(items, 2 * items.len().max(1).ilog2());
        self.finish(items);
    }

    /// Leaves runs of at most 16 items, in order among themselves.
    fn presort(&self, items: &mut [usize], depth: u32) {
        match (items.len(), depth) {
            (..=16, _) => {}
            (len, 0) => self.partial_sort(items, len),
            _ => {
                let cut = self.partition(items);
                self.presort(&mut items[cut..], depth - 1);
                self.presort(&mut items[..cut], depth - 1);
            }
        }
    }

    /// Sinks the hole at `top` to a leaf, and lets `item` rise from there.
    fn sift(&self, heap: &mut [usize], top: usize, item: usize) {
        let mut hole = top;
        while 2 * hole + 1 < heap.len() {
            let (left, right) = (2 * hole + 1, 2 * hole + 2);
            let child = if right == heap.len() || self.less(heap[right], heap[left]) {
                left
            } else {
                right
            };
            (heap[hole], hole) = (heap[child], child);
        }
        while hole > top && self.less(heap[(hole - 1) / 2], item) {
            heap[hole] = heap[(hole - 1) / 2];
            hole = (hole - 1) / 2;
        }
        heap[hole] = item;
    }

    /// Makes a heap of the least `count` items, at the front.
    fn heap_select(&self, items: &mut [usize], count: usize) {
        let (heap, rest) = items.split_at_mut(count);
        (0..count / 2).rev().for_each(|top| self.sift(heap, top, heap[top]));
        for item in rest {
            if self.less(*item, heap[0]) {
                self.sift(heap, 0, std::mem::replace(item, heap[0]));
            }
        }
    }

    fn partial_sort(&self, items: &mut [usize], count: usize) {
        self.heap_select(items, count);
        for end in (1..count).rev() {
            let (greatest, last) = (items[0], items[end]);
            items[end] = greatest;
            self.sift(&mut items[..end], 0, last);
        }
    }

    /// With the median of the first, the middle and the last item as its pivot.
    fn quickselect(&self, mut items: &mut [usize], mut nth: usize) {
        while items.len() > 2 {
            let last = items.len() - 1;
            items.swap(last / 2, 1);
            for (low, high) in [(1, last), (0, last), (1, 0)] {
                if self.less(items[high], items[low]) {
                    items.swap(low, high);
                }
            }
            let (mut low, mut high) = self.scan(items, 1, last);
            // Scans that meet go on to pass each other.
            if low == high {
                (low, high) = self.scan(items, low, high);
            }
            items.swap(0, high);
            (items, nth) = match nth {
                _ if nth < high => (&mut items[..high], nth),
                _ if nth >= low => (&mut items[low..], nth - low),
                _ => return,
            };
        }
        self.finish(items);
    }
}
