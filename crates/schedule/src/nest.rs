//! Builds one loop nest: collects what it reads and writes, then chooses the order of its loops.

use std::cmp::Reverse;

use itertools::Itertools;
use pellucid_codegen::{Access, AccessId, Expr, ExprId, Formula, Nest, Place, Size};
use pellucid_ir::{Func, Shape};
use pellucid_source::Handle;
use pellucid_tensor::{DType, Dim};

use crate::builder::Builder;
use crate::data::{Address, Launch, Tiles, Work};
use crate::view::{View, estimate};

/// A shorter axis is not worth vectorizing along.
const SHORT_AXIS: u64 = 8;

/// Rows of up to this constant length are compiled for it, and never split.
const LONGEST_FIXED_ROW: i64 = 2048;

pub struct NestBuilder {
    shape: Shape,
    reduced: Vec<usize>,
    /// Each is a base, and a stride in bytes for each axis.
    accesses: Vec<(Address, Vec<Dim>)>,
    stores: Vec<(Place, ExprId)>,
    faults: Vec<(ExprId, Func, Option<Handle>)>,
    pub formula: Formula,
}

/// The loops of a nest. Each runs over one or more axes, outermost first.
pub struct Loops {
    rows: Vec<Vec<usize>>,
    depth: Vec<Vec<usize>>,
    columns: Vec<usize>,
}

impl Loops {
    /// The layout of a buffer that the loops walk through in order.
    pub fn layout(&self, rank: usize) -> Vec<usize> {
        let looped = self
            .rows
            .iter()
            .chain(&self.depth)
            .flatten()
            .chain(&self.columns)
            .copied()
            .collect_vec();
        (0..rank).filter(|axis| !looped.contains(axis)).chain(looped.iter().copied()).collect()
    }
}

impl NestBuilder {
    pub fn new(shape: &[Dim], reduced: &[usize]) -> Self {
        let (accesses, stores, faults, formula) = Default::default();
        Self { shape: shape.to_vec(), reduced: reduced.to_vec(), accesses, stores, faults, formula }
    }

    fn access(&mut self, base: Address, strides: Vec<Dim>) -> AccessId {
        let access = (base, strides);
        self.accesses.iter().position(|known| *known == access).unwrap_or_else(|| {
            self.accesses.push(access);
            self.accesses.len() - 1
        })
    }

    pub fn place(&mut self, builder: &mut Builder, view: &View, offset: Option<ExprId>) -> Place {
        let strides = view
            .broadcast(&self.shape)
            .strides
            .iter()
            .map(|stride| stride * view.dtype.size())
            .collect();
        Place { access: self.access(builder.address(view), strides), offset }
    }

    pub fn load(&mut self, builder: &mut Builder, view: &View) -> ExprId {
        let place = self.place(builder, view, None);
        self.formula.add(Expr::Load(place), view.dtype)
    }

    pub fn store(&mut self, place: Place, value: ExprId) -> AccessId {
        self.stores.push((place, value));
        place.access
    }

    pub fn size(&mut self, builder: &mut Builder, dim: &Dim) -> ExprId {
        let expr = match dim.as_const() {
            Some(value) => Expr::Constant(value as u64),
            None => Expr::Address(
                self.access([builder.frame.size(dim), 0], vec![Dim::ZERO; self.shape.len()]),
            ),
        };
        self.formula.add(expr, DType::I64)
    }

    /// The index along the last axis.
    pub fn index(&mut self) -> ExprId {
        let strides =
            (1..=self.shape.len()).map(|axis| Dim::from(usize::from(axis == self.shape.len())));
        let access = self.access([0, 0], strides.collect());
        self.formula.add(Expr::Address(access), DType::I64)
    }

    pub fn apply(&mut self, func: Func, operands: &[ExprId], handle: Option<Handle>) -> ExprId {
        let before = self.formula.len();
        let result = self.formula.apply(func, operands);
        if matches!(func, Func::Div | Func::Rem | Func::WrapIndex) {
            self.faults.extend((before..self.formula.len()).map(|id| (id, func, handle)));
        }
        result
    }

    /// The place in `data` that `index` picks along `axis`. The other axes are those of `rest`.
    pub fn indexed(
        &mut self,
        builder: &mut Builder,
        data: &View,
        axis: usize,
        index: ExprId,
        rest: &View,
        handle: Option<Handle>,
    ) -> Place {
        let index = self.formula.cast(index, DType::I64);
        let len = self.size(builder, &data.shape[axis]);
        let index = self.apply(Func::WrapIndex, &[index, len], handle);
        let stride = self.size(builder, &(&data.strides[axis] * data.dtype.size()));
        let offset = self.formula.apply(Func::Mul, &[index, stride]);
        self.place(builder, rest, Some(offset))
    }

    /// Joins neighbouring axes along which every access is evenly spaced.
    fn join(&self, axes: impl IntoIterator<Item = usize>) -> Vec<Vec<usize>> {
        let mut loops: Vec<Vec<usize>> = Vec::new();
        for axis in axes.into_iter().filter(|&axis| self.shape[axis] != Dim::ONE) {
            let continues = |outer: usize| {
                self.reduced.contains(&outer) == self.reduced.contains(&axis)
                    && self
                        .accesses
                        .iter()
                        .all(|(_, strides)| strides[outer] == &strides[axis] * &self.shape[axis])
            };
            match loops.last_mut() {
                Some(axes) if continues(axes[axes.len() - 1]) => axes.push(axis),
                _ => loops.push(vec![axis]),
            }
        }
        loops
    }

    fn len(&self, axes: &[usize]) -> Dim {
        axes.iter().map(|&axis| &self.shape[axis]).product()
    }

    /// The first access that moves along every axis, or else along the most.
    pub fn widest_access(&self) -> AccessId {
        let still = |(_, strides): &(_, Vec<Dim>)| {
            strides.iter().filter(|stride| **stride == Dim::ZERO).count()
        };
        self.accesses.iter().position_min_by_key(still).unwrap_or(0)
    }

    /// Loops that walk through the memory of `leader` in order, but for a short innermost axis.
    pub fn loops_along(&self, leader: AccessId) -> Loops {
        // The longer its stride, the further out an axis goes, and one of no stride outermost.
        let distance = |&axis: &usize| match estimate(&self.accesses[leader].1[axis]) {
            0 => Reverse(u64::MAX),
            stride => Reverse(stride - 1),
        };
        let mut loops = self.join((0..self.shape.len()).sorted_by_key(distance));
        let long = loops.iter().rposition(|axes| estimate(&self.len(axes)) >= SHORT_AXIS);
        let columns = long
            .or(loops.len().checked_sub(1))
            .map(|index| loops.remove(index))
            .unwrap_or_default();
        let (depth, rows) = loops.into_iter().partition(|axes| self.reduced.contains(&axes[0]));
        Loops { rows, depth, columns }
    }

    /// Loops over the matrix that a microkernel sees: its columns are the last axis of `order`.
    pub fn loops_of_tiles(&self, order: &[usize]) -> Loops {
        let (rows, columns) = order.split_at(order.len() - 1);
        Loops {
            rows: self.join(rows.iter().copied()),
            depth: Vec::new(),
            columns: columns.to_vec(),
        }
    }

    /// Adds the nest to the builder's kernel.
    pub fn launch(self, builder: &mut Builder, loops: &Loops, tiles: Tiles) {
        let mut arguments = Vec::new();
        let mut argument = |address: Address| {
            arguments.push(address);
            Size::Argument(arguments.len() - 1)
        };
        let bases = self.accesses.iter().map(|(base, _)| argument(*base)).collect_vec();
        // Only what shapes the innermost loop is compiled in, so that layers share their code.
        let mut size = |dim: &Dim, compiled_in: bool| match dim.as_const() {
            Some(value) if compiled_in || value == 0 => Size::Fixed(value),
            _ => argument([builder.frame.size(dim), 0]),
        };
        let mut accesses = Vec::new();
        for ((_, strides), base) in self.accesses.iter().zip(bases) {
            let stride = |axes: &[usize]| axes.last().map_or(&Dim::ZERO, |&axis| &strides[axis]);
            let column = stride(&loops.columns);
            accesses.push(Access {
                base,
                rows: loops.rows.iter().map(|axes| size(stride(axes), false)).collect(),
                depth: loops.depth.iter().map(|axes| size(stride(axes), false)).collect(),
                column: size(column, estimate(column) <= 8),
            });
        }
        let reduces_columns = loops.columns.first().is_some_and(|axis| self.reduced.contains(axis));
        let columns = self.len(&loops.columns);
        let fixed_row = columns.as_const().is_some_and(|len| len <= LONGEST_FIXED_ROW);
        let whole_rows = reduces_columns || fixed_row && !matches!(tiles, Tiles::Microkernel(_));
        let nest = Nest {
            rows: loops.rows.iter().map(|axes| size(&self.len(axes), false)).collect(),
            depth: loops.depth.iter().map(|axes| size(&self.len(axes), false)).collect(),
            columns: whole_rows.then(|| size(&columns, true)),
            reduces_columns,
            accesses,
            exprs: self.formula.into_exprs(),
            stores: self.stores,
        };
        let mut count = |loops: &[Vec<usize>]| {
            builder.frame.size(&loops.iter().flatten().map(|&axis| &self.shape[axis]).product())
        };
        let (rows, depth) = (count(&loops.rows), count(&loops.depth));
        let (columns, nest) = (builder.frame.size(&columns), builder.intern(nest));
        let launch = Launch { nest, arguments, rows, depth, columns, tiles, faults: self.faults };
        builder.add_work(Work::Launch(launch));
    }
}
