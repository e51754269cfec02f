//! The structure of a module: directives, declarations and function bodies.

use rustc_hash::FxHashMap;

use super::lexer::Tokens;
use super::names::{Names, Param, Symbol};
use super::operands::bits_of;
use super::program::{Global, Instruction, Kernel, Layout, Op, Operand, Program, Reg, Space};
use super::{Parsed, Refusal, registers};

const MAX_REGISTERS: u32 = 1 << 24;
const MAX_PARAM_BYTES: u64 = 32764;
const MAX_SHARED_BYTES: u64 = 48 << 10;
const MAX_CONST_BYTES: u64 = 64 << 10;

pub(crate) fn parse(text: &str) -> Result<Program, Refusal> {
    let mut parser = Parser {
        tokens: Tokens::new(text),
        names: Names::default(),
        program: Program::default(),
        functions: FxHashMap::default(),
        calls: Vec::new(),
        current_function: "",
        next_register: Reg::FIRST_ORDINARY,
        line: 0,
    };
    parser.module().map_err(|reason| Refusal { line: parser.tokens.line(), reason })?;
    parser.link_calls()?;
    let mut program = parser.program;
    registers::compact(&mut program, parser.next_register);
    program.text = text.to_owned();
    Ok(program)
}

#[derive(Clone)]
pub(super) struct Function {
    pub results: Vec<Param>,
    pub params: Vec<Param>,
    start: Option<u32>,
}

pub(super) struct CallSite<'a> {
    pub caller: &'a str,
    pub callee: &'a str,
    pub instruction: usize,
}

struct Declaration<'a> {
    name: &'a str,
    element_bytes: u32,
    bytes: u32,
    alignment: u32,
}

pub(super) struct Parser<'a> {
    pub tokens: Tokens<'a>,
    pub names: Names<'a>,
    pub program: Program,
    pub functions: FxHashMap<&'a str, Function>,
    pub calls: Vec<CallSite<'a>>,
    pub current_function: &'a str,
    next_register: Reg,
    /// Where the instruction being decoded starts.
    line: u32,
}

impl<'a> Parser<'a> {
    pub(super) fn new_registers(&mut self, count: u32) -> Parsed<Reg> {
        let first = self.next_register;
        self.next_register = first.plus(count);
        if self.next_register.0 > MAX_REGISTERS {
            return Err("too many registers".into());
        }
        Ok(first)
    }

    pub(super) fn emit(&mut self, op: Op, data: &[Reg], sources: &[Operand]) {
        let mut instruction = Instruction {
            op,
            line: self.line,
            data: [Reg::SINK; 4],
            sources: [Operand::constant(0); 3],
        };
        instruction.data[..data.len()].copy_from_slice(data);
        instruction.sources[..sources.len()].copy_from_slice(sources);
        self.program.code.push(instruction);
    }

    /// Emits a step of an instruction that takes several, and returns the step's result.
    pub(super) fn compute(&mut self, op: Op, sources: &[Operand]) -> Parsed<Operand> {
        let result = self.new_registers(1)?;
        self.emit(op, &[result], sources);
        Ok(result.into())
    }

    /// Items with commas between them, up to and including `close`.
    pub(super) fn list<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        while !self.tokens.eat(close) {
            if !items.is_empty() {
                self.tokens.expect(",")?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn here(&self) -> u32 {
        self.program.code.len() as u32
    }

    fn module(&mut self) -> Parsed<()> {
        for directive in [".version", ".target"] {
            self.tokens.expect(directive)?;
            self.tokens.take();
        }
        self.tokens.expect(".address_size")?;
        self.tokens.expect("64")?;
        loop {
            match self.tokens.take() {
                "" => return Ok(()),
                ".visible" | ".weak" => {}
                ".extern" if self.tokens.peek() == ".func" => {}
                ".entry" => self.kernel()?,
                ".func" => self.function()?,
                directive => self.directive(directive)?,
            }
        }
    }

    /// The directives that may appear both inside and outside a function.
    fn directive(&mut self, directive: &str) -> Parsed<()> {
        match directive {
            ".global" => self.variable(Space::Global),
            ".const" => self.variable(Space::Const),
            ".shared" => self.variable(Space::Shared),
            ".local" => self.variable(Space::Local),
            ".pragma" => self.list(";", |parser| Ok(parser.tokens.take())).map(drop),
            _ => Err(format!("unknown directive `{directive}`")),
        }
    }

    fn declaration(&mut self) -> Parsed<Declaration<'a>> {
        let (mut alignment, mut element_bytes, mut pointer) = (None, None, false);
        while let Some(attribute) = self.tokens.peek().strip_prefix('.') {
            self.tokens.take();
            match attribute {
                // What follows `.ptr` describes the memory pointed to.
                "ptr" => pointer = true,
                "global" if pointer => {}
                "align" if pointer => drop(self.tokens.count()?),
                "align" => alignment = Some(self.tokens.count()?),
                _ => element_bytes = Some(u32::from(bits_of(attribute)? / 8)),
            }
        }
        let element_bytes = element_bytes.ok_or("a declaration needs a type")?;
        let alignment = alignment.unwrap_or(element_bytes);
        if !alignment.is_power_of_two() {
            return Err(format!("alignment {alignment} is not a power of two"));
        }
        let name = self.tokens.name()?;
        let mut bytes = element_bytes;
        if self.tokens.eat("[") {
            bytes *= self.tokens.count()?;
            self.tokens.expect("]")?;
        }
        Ok(Declaration { name, element_bytes, bytes, alignment })
    }

    fn variable(&mut self, space: Space) -> Parsed<()> {
        let declaration = self.declaration()?;
        let place = |layout: &mut Layout| {
            layout.place(declaration.bytes.into(), declaration.alignment.into())
        };
        let address = match space {
            Space::Shared => Operand::constant(place(&mut self.program.shared)),
            Space::Local => Operand::constant(place(&mut self.program.local)),
            Space::Const => {
                let initial = self.initial_bytes(&declaration)?;
                let start = place(&mut self.program.constants);
                self.program.constant_bytes.resize(start as usize, 0);
                self.program.constant_bytes.extend(initial);
                Operand::constant(start)
            }
            _ => {
                let (address, initial) =
                    (self.new_registers(1)?, self.initial_bytes(&declaration)?);
                self.program.globals.push(Global { address, initial });
                address.into()
            }
        };
        match space {
            Space::Shared => within("shared memory", &self.program.shared, MAX_SHARED_BYTES)?,
            Space::Const => within("constant memory", &self.program.constants, MAX_CONST_BYTES)?,
            _ => {}
        }
        self.tokens.expect(";")?;
        self.names.declare(declaration.name, Symbol::Variable { space, address })
    }

    fn initial_bytes(&mut self, declaration: &Declaration<'_>) -> Parsed<Vec<u8>> {
        let values = if !self.tokens.eat("=") {
            Vec::new()
        } else if self.tokens.eat("{") {
            self.list("}", |parser| parser.tokens.number())?
        } else {
            vec![self.tokens.number()?]
        };
        let mut bytes: Vec<u8> = values
            .iter()
            .flat_map(|value| {
                value.to_le_bytes().into_iter().take(declaration.element_bytes as usize)
            })
            .collect();
        if bytes.len() > declaration.bytes as usize {
            return Err(format!("too many initial values for `{}`", declaration.name));
        }
        bytes.resize(declaration.bytes as usize, 0);
        Ok(bytes)
    }

    fn param_declarations(&mut self) -> Parsed<Vec<Declaration<'a>>> {
        if !self.tokens.eat("(") {
            return Ok(Vec::new());
        }
        self.list(")", |parser| {
            parser.tokens.expect(".param")?;
            parser.declaration()
        })
    }

    fn new_param(&mut self, declaration: &Declaration<'_>) -> Parsed<Param> {
        let bytes = declaration.bytes;
        Ok(Param { first: self.new_registers(bytes.div_ceil(8))?, bytes })
    }

    fn kernel(&mut self) -> Parsed<()> {
        let name = self.tokens.name()?;
        if self.program.kernels.iter().any(|kernel| kernel.name == name) {
            return Err(format!("`{name}` is defined twice"));
        }
        let mut kernel = Kernel {
            name: name.into(),
            start: self.here(),
            params: Layout::default(),
            max_threads: None,
        };
        self.names.open();
        for param in self.param_declarations()? {
            let address =
                Operand::constant(kernel.params.place(param.bytes.into(), param.alignment.into()));
            self.names.declare(param.name, Symbol::Variable { space: Space::Param, address })?;
        }
        within("parameters", &kernel.params, MAX_PARAM_BYTES)?;
        loop {
            if self.tokens.eat(".maxntid") {
                let mut threads = self.tokens.count()?;
                while self.tokens.eat(",") {
                    threads = threads.saturating_mul(self.tokens.count()?);
                }
                kernel.max_threads = Some(threads);
            } else if self.tokens.eat(".maxnreg") || self.tokens.eat(".minnctapersm") {
                self.tokens.count()?;
            } else {
                break;
            }
        }
        self.program.kernels.push(kernel);
        self.body(name)
    }

    fn function(&mut self) -> Parsed<()> {
        let results = self.param_declarations()?;
        let name = self.tokens.name()?;
        let params = self.param_declarations()?;
        self.tokens.eat(".noreturn");
        // Calls made after a prototype already use its registers.
        let mut function = match self.functions.get(name) {
            Some(declared) => declared.clone(),
            None => Function {
                results: results
                    .iter()
                    .map(|result| self.new_param(result))
                    .collect::<Parsed<_>>()?,
                params: params.iter().map(|param| self.new_param(param)).collect::<Parsed<_>>()?,
                start: None,
            },
        };
        let same_sizes = |declared: &[Declaration<'_>], known: &[Param]| {
            declared.iter().map(|param| param.bytes).eq(known.iter().map(|param| param.bytes))
        };
        if !same_sizes(&results, &function.results) || !same_sizes(&params, &function.params) {
            return Err(format!("`{name}` does not match its earlier declaration"));
        }
        if self.tokens.eat(";") {
            self.functions.insert(name, function);
            return Ok(());
        }
        if function.start.replace(self.here()).is_some() {
            return Err(format!("`{name}` is defined twice"));
        }
        self.names.open();
        for (declared, &param) in
            results.iter().chain(&params).zip(function.results.iter().chain(&function.params))
        {
            self.names.declare(declared.name, Symbol::Param(param))?;
        }
        self.functions.insert(name, function);
        self.body(name)
    }

    /// Parses a body and closes the scope that holds its parameters.
    fn body(&mut self, name: &'a str) -> Parsed<()> {
        self.current_function = name;
        self.tokens.expect("{")?;
        let mut depth = 1;
        while depth > 0 {
            let token = self.tokens.take();
            self.line = self.tokens.line();
            match token {
                "" => return Err(format!("`{name}` does not end")),
                ";" => {}
                "{" => {
                    depth += 1;
                    self.names.open();
                }
                "}" => {
                    depth -= 1;
                    self.names.close(&mut self.program.code)?;
                }
                "@" => self.guarded_instruction()?,
                ".reg" => self.register_declaration()?,
                ".param" => {
                    let declaration = self.declaration()?;
                    let param = self.new_param(&declaration)?;
                    self.names.declare(declaration.name, Symbol::Param(param))?;
                    self.tokens.expect(";")?;
                }
                _ if token.starts_with('.') => self.directive(token)?,
                _ if self.tokens.eat(":") => self.names.declare_label(token, self.here())?,
                _ => self.instruction(token)?,
            }
        }
        self.emit(Op::Return, &[], &[]);
        Ok(())
    }

    fn register_declaration(&mut self) -> Parsed<()> {
        let ty = self.tokens.take();
        if ty != ".pred" {
            bits_of(ty.trim_start_matches('.'))?;
        }
        let declare = |parser: &mut Self| {
            let name = parser.tokens.name()?;
            if !parser.tokens.eat("<") {
                let register = parser.new_registers(1)?;
                return parser.names.declare(name, Symbol::Register(register));
            }
            let count = parser.tokens.count()?;
            parser.tokens.expect(">")?;
            let first = parser.new_registers(count)?;
            parser.names.declare_numbered(name, first, count)
        };
        self.list(";", declare).map(drop)
    }

    /// A guard becomes a branch, so that no other instruction has to look for one.
    fn guarded_instruction(&mut self) -> Parsed<()> {
        let guard = self.source()?;
        let opcode = self.tokens.take();
        let first = self.program.code.len();
        if matches!(opcode, "bra" | "bra.uni") {
            self.instruction(opcode)?;
            self.program.code[first].sources[0] = guard;
        } else {
            self.emit(Op::Branch(0), &[], &[guard.negated()]);
            self.instruction(opcode)?;
            self.program.code[first].op = Op::Branch(self.here());
        }
        Ok(())
    }

    fn link_calls(&mut self) -> Result<(), Refusal> {
        let mut callees: FxHashMap<&str, Vec<&str>> = FxHashMap::default();
        for call in &self.calls {
            let instruction = &mut self.program.code[call.instruction];
            let refuse = |problem| Refusal {
                line: instruction.line,
                reason: format!("`{}` {problem}", call.callee),
            };
            let start =
                self.functions[call.callee].start.ok_or_else(|| refuse("is not defined"))?;
            if reaches(&callees, call.callee, call.caller) {
                return Err(refuse("is recursive"));
            }
            instruction.op = Op::Call(start);
            let known = callees.entry(call.caller).or_default();
            if !known.contains(&call.callee) {
                known.push(call.callee);
            }
        }
        Ok(())
    }
}

/// Whether calls lead from one function to another, in a call graph that has no cycle.
fn reaches(callees: &FxHashMap<&str, Vec<&str>>, from: &str, to: &str) -> bool {
    from == to
        || callees.get(from).is_some_and(|next| next.iter().any(|next| reaches(callees, next, to)))
}

fn within(what: &str, layout: &Layout, limit: u64) -> Parsed<()> {
    if layout.declared_bytes() > limit {
        return Err(format!("more than {limit} bytes of {what}"));
    }
    Ok(())
}
