//! The statements in a function's body.

use std::borrow::Cow;

use super::cursor::Parser;
use super::declaration::storage;
use super::lexer::Kind;
use super::{Instruction, Operand, SourcePosition, Statement};
use crate::error::Result;

impl<'a> Parser<'a> {
    /// The statements between braces.
    pub(super) fn block(&mut self) -> Result<Vec<Statement<'a>>> {
        self.expect("{")?;
        let mut statements = Vec::new();
        while !self.eat("}")? {
            match (self.next.kind, self.next.text) {
                (Kind::Word, _) | (_, "@") => statements.push(self.label_or_instruction()?),
                (_, "{") => statements.push(Statement::Block(self.nested(Self::block)?)),
                (_, ";") => drop(self.advance()?),
                (_, ".loc") => statements.push(self.source()?),
                (_, ".loc_intermediate") => {
                    self.advance()?;
                    self.source_position()?;
                }
                (_, ".pragma") => self.pragma()?,
                (_, ".file") => self.file()?,
                (_, directive) if directive == ".extern" || storage(directive).is_some() => {
                    let external = self.eat(".extern")?;
                    let variables = self.declaration(external)?.into_iter().map(Box::new);
                    statements.extend(variables.map(Statement::Declaration));
                }
                _ => return Err(self.expected("an instruction, a declaration or `}`")),
            }
        }
        Ok(statements)
    }

    fn source(&mut self) -> Result<Statement<'a>> {
        self.expect(".loc")?;
        let position = self.source_position()?;
        let mut inlined_at = None;
        while self.eat(",")? {
            if self.eat("inlined_at")? {
                inlined_at = Some(self.source_position()?);
            } else {
                self.expect("function_name")?;
                self.advance()?;
                self.displacement()?;
            }
        }
        Ok(Statement::Source { position, inlined_at })
    }

    fn source_position(&mut self) -> Result<SourcePosition> {
        Ok(SourcePosition { file: self.count()?, line: self.count()?, column: self.count()? })
    }

    fn label_or_instruction(&mut self) -> Result<Statement<'a>> {
        let line = self.next.line;
        let mut guard = None;
        if self.eat("@")? {
            let negated = self.eat("!")?;
            guard = Some((self.name()?, negated));
        }
        let name = self.take(Kind::Word, "an instruction")?;
        if guard.is_none() && self.eat(":")? {
            return self.labelled(line, name);
        }
        let mut mnemonic = Cow::Borrowed(name);
        while self.next.kind == Kind::Directive {
            mnemonic.to_mut().push_str(self.advance()?.text);
        }
        let is_call = mnemonic.split('.').next() == Some("call");
        let operands = self.list(";", |parser| {
            if is_call && parser.eat("(")? {
                return Ok(Operand::List(parser.list(")", Self::scalar)?.into()));
            }
            parser.operand()
        })?;
        Ok(Statement::Instruction(Instruction { line, guard, mnemonic, operands }))
    }

    fn labelled(&mut self, line: u32, name: &'a str) -> Result<Statement<'a>> {
        let members = if self.eat(".branchtargets")? || self.eat(".calltargets")? {
            self.list(";", Self::name)?
        } else if self.eat(".callprototype")? {
            // Each indirect call is checked against the function that it really reaches.
            self.skip_to(";")?;
            Vec::new()
        } else {
            return Ok(Statement::Label { line, name });
        };
        Ok(Statement::Targets { line, name, members })
    }

    fn operand(&mut self) -> Result<Operand<'a>> {
        if self.eat("[")? {
            return self.address();
        }
        let first = self.vector_or_scalar()?;
        Ok(if self.eat("|")? { Operand::Pair(Box::new([first, self.scalar()?])) } else { first })
    }

    fn vector_or_scalar(&mut self) -> Result<Operand<'a>> {
        match self.eat("{")? {
            true => Ok(Operand::Vector(self.list("}", Self::scalar)?.into())),
            false => self.scalar(),
        }
    }

    fn address(&mut self) -> Result<Operand<'a>> {
        let address = if self.at_symbol() {
            Operand::Address(self.name()?, self.displacement()?)
        } else {
            Operand::Address("", self.integer()?)
        };
        if self.eat(",")? {
            let rest = self.list("]", Self::vector_or_scalar)?;
            return Ok(Operand::Coordinates([address].into_iter().chain(rest).collect()));
        }
        self.expect("]")?;
        self.eat(".unified")?;
        Ok(address)
    }

    fn scalar(&mut self) -> Result<Operand<'a>> {
        if !self.at_symbol() {
            if matches!(self.next.text, "!" | "-") && self.symbol_follows() {
                let prefix =
                    if self.advance()?.text == "!" { Operand::Not } else { Operand::Minus };
                return Ok(prefix(self.name()?));
            }
            if !matches!(self.next.text, "+" | "-" | "!" | "~" | "(" | "WARP_SZ")
                && self.next.kind != Kind::Number
            {
                return Err(self.expected("an operand"));
            }
            return self.expression().map(Operand::Literal);
        }
        let name = self.name()?;
        Ok(match self.next.text {
            _ if name == "_" => Operand::Sink,
            "+" | "-" => Operand::Offset(name, self.integer()?),
            "[" => {
                self.advance()?;
                let index = self.integer()?;
                self.expect("]")?;
                Operand::Element(name, index)
            }
            _ => Operand::Name(name),
        })
    }
}
