//! The top level of a module: its header, and the heads of its functions.

use super::cursor::Parser;
use super::declaration::storage;
use super::lexer::Kind;
use super::{Alias, Function, Module};
use crate::error::{Error, Result};
use crate::isa::{Dim3, Version, oldest_version_for};

const MAX_TEXT_BYTES: usize = 1 << 30;

pub(crate) fn parse(text: &str) -> Result<Module<'_>> {
    if text.len() > MAX_TEXT_BYTES {
        return Err(Error::invalid_ptx(1, "the text is longer than the limit of 1 GiB"));
    }
    let mut parser = Parser::new(text)?;
    let mut module = parser.header()?;
    while parser.next.kind != Kind::End {
        parser.item(&mut module)?;
    }
    module.files = parser.files;
    Ok(module)
}

impl<'a> Parser<'a> {
    pub(super) fn header(&mut self) -> Result<Module<'a>> {
        if !self.eat(".version")? {
            return Err(self.expected("`.version`, which starts every PTX module"));
        }
        let version = self.version()?;
        self.expect(".target")?;
        let line = self.next.line;
        let targets = self.separated(Self::name)?;
        let is_debug_build = targets.contains(&"debug");
        let (target, architecture) = (targets.into_iter())
            .find_map(|target| Some((target, architecture(target)?)))
            .ok_or_else(|| Error::invalid_ptx(line, "`.target` names no architecture"))?;
        let oldest = oldest_version_for(target, architecture);
        if version < oldest {
            let message = format!("`.target {target:.60}` needs `.version {oldest}` or later");
            return Err(Error::invalid_ptx(line, message));
        }
        let address_size = if self.eat(".address_size")? { self.count()? } else { 32 };
        if !matches!(address_size, 32 | 64) {
            return Err(Error::invalid_ptx(line + 1, "`.address_size` must be 32 or 64"));
        }
        Ok(Module {
            version,
            target,
            architecture,
            is_debug_build,
            wide_addresses: address_size == 64,
            files: Vec::new(),
            variables: Vec::new(),
            functions: Vec::new(),
            aliases: Vec::new(),
        })
    }

    fn version(&mut self) -> Result<Version> {
        let text = self.next.text;
        let version = text.split_once('.').and_then(|(major, minor)| {
            Some(Version { major: major.parse().ok()?, minor: minor.parse().ok()? })
        });
        let version = version.ok_or_else(|| self.expected("a version such as 8.4"))?;
        self.advance()?;
        Ok(version)
    }

    pub(super) fn item(&mut self, module: &mut Module<'a>) -> Result<()> {
        let external = self.next.text == ".extern";
        if matches!(self.next.text, ".extern" | ".visible" | ".weak" | ".common") {
            self.advance()?;
        }
        match self.next.text {
            ".entry" | ".func" => module.functions.push(self.function()?),
            ".file" => self.file()?,
            ".pragma" => self.pragma()?,
            ".section" | ".nv_intermediate_source_section" => self.skip_section()?,
            ";" => drop(self.advance()?),
            ".alias" => {
                let line = self.advance()?.line;
                let name = self.name()?;
                self.expect(",")?;
                module.aliases.push(Alias { line, name, target: self.name()? });
                self.expect(";")?;
            }
            directive if storage(directive).is_some() => {
                module.variables.extend(self.declaration(external)?);
            }
            _ => return Err(self.expected("a function, a variable or a directive")),
        }
        Ok(())
    }

    pub(super) fn file(&mut self) -> Result<()> {
        self.expect(".file")?;
        let index = self.count()?;
        let mut path = self.string()?;
        if self.next.kind == Kind::String {
            path = format!("{path}/{}", self.string()?);
        }
        // The file's time and size.
        while self.eat(",")? {
            self.integer()?;
        }
        self.files.push((index, path));
        Ok(())
    }

    /// Sections are for debuggers.
    fn skip_section(&mut self) -> Result<()> {
        self.skip_to("{")?;
        let mut depth = 1u32;
        while depth > 0 {
            if self.next.kind == Kind::End {
                return self.expect("}");
            }
            match self.advance()?.text {
                "{" => depth += 1,
                "}" => depth -= 1,
                _ => {}
            }
        }
        Ok(())
    }

    /// Pragmas only advise the optimizer.
    pub(super) fn pragma(&mut self) -> Result<()> {
        self.expect(".pragma")?;
        self.list(";", Self::string).map(drop)
    }

    fn function(&mut self) -> Result<Function<'a>> {
        let keyword = self.advance()?;
        let is_kernel = keyword.text == ".entry";
        if self.eat(".attribute")? {
            self.attributes()?;
        }
        let mut function = Function {
            line: keyword.line,
            is_kernel,
            results: if is_kernel { Vec::new() } else { self.parameters()? },
            name: self.name()?,
            parameters: self.parameters()?,
            ..Function::default()
        };
        while self.next.kind == Kind::Directive {
            self.function_directive(&mut function)?;
        }
        if !self.eat(";")? {
            function.body = Some(self.block()?);
        }
        Ok(function)
    }

    fn function_directive(&mut self, function: &mut Function<'a>) -> Result<()> {
        if self.next.text == ".pragma" {
            return self.pragma();
        }
        let directive = self.advance()?;
        match directive.text {
            ".maxntid" => function.max_block = Some(self.extent()?),
            ".reqntid" => function.required_block = Some(self.extent()?),
            ".reqnctapercluster" => function.required_cluster = Some(self.extent()?),
            ".explicitcluster" => function.needs_clusters = true,
            ".maxclusterrank" => function.max_cluster_blocks = Some(self.count()?),
            ".blocksareclusters" => function.blocks_are_clusters = Some(directive.line),
            ".maxnreg" => function.max_registers = Some(self.count()?),
            ".minnctapersm" => function.min_resident_blocks = Some(self.count()?),
            ".maxnctapersm" | ".minperctamemory" | ".abi_preserve" | ".abi_preserve_control" => {
                _ = self.count()?;
            }
            ".noreturn" => {}
            ".language" => drop(self.separated(|parser| match parser.next.kind {
                Kind::String => parser.string().map(drop),
                _ => parser.count().map(drop),
            })?),
            other => {
                let message = format!("`{other:.60}` is not a directive of a function");
                return Err(Error::invalid_ptx(directive.line, message));
            }
        }
        Ok(())
    }

    fn extent(&mut self) -> Result<Dim3> {
        match self.separated(Self::count)?[..] {
            [x] => Ok([x, 1, 1].into()),
            [x, y] => Ok([x, y, 1].into()),
            [x, y, z] => Ok([x, y, z].into()),
            _ => Err(self.error("an extent has at most three numbers")),
        }
    }
}

/// The 90 of `sm_90a`.
fn architecture(target: &str) -> Option<u32> {
    let number = target.strip_prefix("sm_").or_else(|| target.strip_prefix("compute_"))?;
    number.trim_end_matches(['a', 'f']).parse().ok()
}
