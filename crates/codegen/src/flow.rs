//! Loops, branches and calls.

use cranelift::codegen::ir::BlockArg;
use cranelift::prelude::types::I64;
use cranelift::prelude::*;

use crate::emit::Emitter;
use crate::lanes::Lanes;

impl Lanes<'_> {
    /// Calls a C function whose arguments and results are all 64-bit words.
    pub fn call(&mut self, address: Value, arguments: &[Value], results: usize) -> Vec<Value> {
        let mut signature = Signature::new(self.builder.func.signature.call_conv);
        signature.params = vec![AbiParam::new(I64); arguments.len()];
        signature.returns = vec![AbiParam::new(I64); results];
        let signature = self.builder.import_signature(signature);
        let call = self.ins().call_indirect(signature, address, arguments);
        self.builder.inst_results(call).to_vec()
    }
}

impl Emitter<'_> {
    /// `index = start; while index < end { index = body(index) }`, which gives the last index.
    /// The body may move the pointers, and each iteration finds them as they were before the loop.
    pub fn repeat(
        &mut self,
        start: Value,
        end: Value,
        body: impl FnOnce(&mut Self, Value) -> Value,
    ) -> Value {
        let builder = &mut self.lanes.builder;
        let (inside, after) = (builder.create_block(), builder.create_block());
        let index = builder.append_block_param(inside, I64);
        let last_index = builder.append_block_param(after, I64);
        let continue_at = |lanes: &mut Lanes, index| {
            let more = lanes.ins().icmp(IntCC::SignedLessThan, index, end);
            let arguments = [BlockArg::Value(index)];
            lanes.ins().brif(more, inside, &arguments, after, &arguments);
        };
        continue_at(&mut self.lanes, start);

        self.lanes.builder.switch_to_block(inside);
        let pointers = self.pointers.clone();
        let next = body(self, index);
        self.pointers = pointers;
        continue_at(&mut self.lanes, next);
        self.lanes.builder.seal_block(inside);

        self.lanes.builder.seal_block(after);
        self.lanes.builder.switch_to_block(after);
        last_index
    }

    /// `for index in start..end { body(index) }`.
    pub fn for_each(&mut self, start: Value, end: Value, body: impl FnOnce(&mut Self, Value)) {
        self.repeat(start, end, |this, index| {
            body(this, index);
            this.lanes.ins().iadd_imm_s(index, 1)
        });
    }

    /// `if condition { body() }`.
    pub fn when(&mut self, condition: Value, body: impl FnOnce(&mut Self)) {
        let builder = &mut self.lanes.builder;
        let (inside, after) = (builder.create_block(), builder.create_block());
        builder.ins().brif(condition, inside, &[], after, &[]);

        builder.seal_block(inside);
        builder.switch_to_block(inside);
        body(self);
        self.lanes.ins().jump(after, &[]);

        self.lanes.builder.seal_block(after);
        self.lanes.builder.switch_to_block(after);
    }
}
