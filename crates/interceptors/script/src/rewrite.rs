//! Puts [guards](crate::guard) into a program's syntax tree.
//!
//! They go round the arguments of the functions in [`limits`], round the operands of `*`, and into every closure,
//! which is VRL's only loop. Each keeps the span of what it guards, so failures point at the script as it is written.

use std::mem;

use vrl::compiler::state::ExternalEnv;
use vrl::compiler::{CompileConfig, Compiler, Function, Program, TypeState};
use vrl::diagnostic::Span;
use vrl::parser::ast::{
    self, Abort, Assignment, AssignmentTarget, Block, Container, Expr, FunctionArgument, FunctionCall,
    FunctionClosure, Group, Ident, IfStatement, Literal, Node, Not, Op, Opcode, Predicate, Query,
    QueryTarget, Return, RootExpr, Unary,
};
use vrl::path::{OwnedTargetPath, OwnedValuePath};

use crate::guard::{self, Assigned, Duty, GuardFunction, Site};
use crate::limits;

/// The functions that keep each value that their closure gives.
const COLLECTING: [&str; 3] = ["map_keys", "map_values", "replace_with"];

/// Compiles a program that is known to be free of errors, with its guards.
pub fn compile_guarded(text: &str, types: &ExternalEnv) -> Option<Program> {
    let tree = vrl::parser::parse(text).ok()?;
    let state = TypeState { external: types.clone(), ..TypeState::default() };
    let mut bare = Vec::new();
    loop {
        let mut functions = vrl::stdlib::all();
        let mut rewriter = Rewriter { text, functions: &functions, bare: &bare, ..Rewriter::default() };
        let tree = rewriter.program(tree.clone());
        let Rewriter { sites, guarded, .. } = rewriter;
        functions.push(Box::new(GuardFunction(sites.into())));
        let problems = match Compiler::compile(&functions, tree, &state, CompileConfig::default()) {
            Ok(compiled) => return Some(compiled.program),
            Err(problems) => problems,
        };
        // An operand or a closure's value may be fallible, which no argument may be, and only the compiler can tell.
        let labels =
            problems.iter().filter(|problem| problem.is_problem()).flat_map(|problem| problem.labels());
        let refused = labels.map(|label| label.span).find(|span| guarded.contains(span))?;
        bare.push(refused);
    }
}

#[derive(Default)]
struct Rewriter<'a> {
    text: &'a str,
    functions: &'a [Box<dyn Function>],
    /// The expressions that can have no guard.
    bare: &'a [Span],
    /// Those that have got one.
    guarded: Vec<Span>,
    sites: Vec<Site>,
    /// What the assignments so far change.
    assigned: Vec<Assigned>,
}

impl Rewriter<'_> {
    fn program(&mut self, program: ast::Program) -> ast::Program {
        let mut root = |root| match root {
            RootExpr::Expr(expr) => RootExpr::Expr(self.expr(expr)),
            error @ RootExpr::Error(_) => error,
        };
        ast::Program(program.into_iter().map(|node| node.map(&mut root)).collect())
    }

    fn expr(&mut self, node: Node<Expr>) -> Node<Expr> {
        let span = node.span();
        node.map(|expr| match expr {
            Expr::Literal(_) | Expr::Variable(_) | Expr::Break(_) => expr,
            Expr::Container(node) => Expr::Container(node.map(|container| self.container(container))),
            Expr::IfStatement(node) => Expr::IfStatement(node.map(|statement| self.if_statement(statement))),
            Expr::Op(node) => Expr::Op(node.map(|op| self.op(op, span))),
            Expr::Assignment(node) => Expr::Assignment(node.map(|assignment| self.assignment(assignment))),
            Expr::Query(node) => Expr::Query(node.map(|query| self.query(query))),
            Expr::FunctionCall(node) if &**node.ident == "unnest" => self.unnest(node),
            Expr::FunctionCall(node) => Expr::FunctionCall(node.map(|call| self.call(call, span))),
            Expr::Unary(node) => {
                Expr::Unary(node.map(|Unary::Not(not)| Unary::Not(not.map(|not| self.not(not)))))
            }
            Expr::Abort(node) => {
                Expr::Abort(node.map(|abort| Abort { message: abort.message.map(|expr| self.boxed(*expr)) }))
            }
            Expr::Return(node) => {
                Expr::Return(node.map(|Return { expr }| Return { expr: self.boxed(*expr) }))
            }
        })
    }

    fn boxed(&mut self, node: Node<Expr>) -> Box<Node<Expr>> {
        Box::new(self.expr(node))
    }

    fn each<C: FromIterator<Node<Expr>>>(&mut self, exprs: impl IntoIterator<Item = Node<Expr>>) -> C {
        exprs.into_iter().map(|expr| self.expr(expr)).collect()
    }

    fn block(&mut self, node: Node<Block>) -> Node<Block> {
        node.map(|block| Block(self.each(block)))
    }

    fn container(&mut self, container: Container) -> Container {
        match container {
            Container::Group(node) => {
                Container::Group(Box::new(node.map(|Group(expr)| Group(self.expr(expr)))))
            }
            Container::Block(node) => Container::Block(self.block(node)),
            Container::Array(node) => Container::Array(node.map(|items| self.each(items))),
            Container::Object(node) => Container::Object(
                node.map(|fields| fields.into_iter().map(|(key, expr)| (key, self.expr(expr))).collect()),
            ),
        }
    }

    fn if_statement(&mut self, IfStatement { predicate, if_node, else_node }: IfStatement) -> IfStatement {
        let predicate = predicate.map(|predicate| match predicate {
            Predicate::One(expr) => Predicate::One(self.boxed(*expr)),
            Predicate::Many(exprs) => Predicate::Many(self.each(exprs)),
        });
        IfStatement {
            predicate,
            if_node: self.block(if_node),
            else_node: else_node.map(|node| self.block(node)),
        }
    }

    fn not(&mut self, not: Not) -> Not {
        let (sign, expr) = not.take();
        Not::new(sign.span(), self.expr(*expr))
    }

    fn query(&mut self, Query { target, path }: Query) -> Query {
        let span = target.span();
        let target = target.map(|target| match target {
            QueryTarget::FunctionCall(call) => QueryTarget::FunctionCall(self.call(call, span)),
            QueryTarget::Container(container) => QueryTarget::Container(self.container(container)),
            QueryTarget::Internal(_) | QueryTarget::External(_) => target,
        });
        Query { target, path }
    }

    fn op(&mut self, Op(left, opcode, right): Op, span: Span) -> Op {
        let (mut left, mut right) = (self.expr(*left), self.expr(*right));
        if *opcode == Opcode::Mul {
            let site = self.site(span, Duty::Arguments(limits::product));
            (left, right) = (self.guard(left, site, 0), self.guard(right, site, 1));
        }
        Op(Box::new(left), opcode, Box::new(right))
    }

    fn assignment(&mut self, assignment: Assignment) -> Assignment {
        match assignment {
            Assignment::Single { target, op, expr } => {
                self.assigned.extend(assigned(&target));
                Assignment::Single { target, op, expr: self.boxed(*expr) }
            }
            Assignment::Infallible { ok, err, op, expr } => {
                self.assigned.extend(assigned(&ok));
                Assignment::Infallible { ok, err, op, expr: self.boxed(*expr) }
            }
        }
    }

    fn call(&mut self, mut call: FunctionCall, span: Span) -> FunctionCall {
        let name = call.ident.to_string();
        let written = self.text.get(span.start()..span.end()).unwrap_or_default();
        let limit = limits::of_function(&name, written);
        let site = limit.map(|(watched, check)| (watched, self.site(span, Duty::Arguments(check))));
        let function = self.functions.iter().find(|function| function.identifier() == name);
        let mut parameters = function.map_or(&[][..], |function| function.parameters()).iter().peekable();

        for argument in mem::take(&mut call.arguments) {
            let (at, FunctionArgument { ident, expr }) = argument.take();
            // As in the compiler, a named argument takes a position only if it stands in its own.
            let named = ident.as_ref().map(|ident| &***ident);
            let in_position = parameters.next_if(|next| named.is_none_or(|named| named == next.keyword));
            let keyword = named.or(in_position.map(|parameter| parameter.keyword));

            let mut expr = self.expr(expr);
            if let Some((watched, site)) = site
                && let Some(slot) = watched.iter().position(|watched| Some(*watched) == keyword)
            {
                expr = self.guard(expr, site, slot);
            }
            call.arguments.push(Node::new(at, FunctionArgument { ident, expr }));
        }
        let is_collecting = COLLECTING.contains(&name.as_str());
        let closure = call.closure.map(|node| node.map(|closure| self.closure(closure, is_collecting, span)));
        FunctionCall { closure, ..call }
    }

    fn closure(&mut self, closure: FunctionClosure, is_collecting: bool, span: Span) -> FunctionClosure {
        let earlier = self.assigned.len();
        let (at, Block(mut body)) = self.block(closure.block).take();
        if is_collecting && let Some(last) = body.pop() {
            let site = self.site(span, Duty::Results);
            body.push(self.guard(last, site, 0));
        }
        let assigned = self.assigned[earlier..].to_vec();
        if !assigned.is_empty() {
            let site = self.site(span, Duty::Assigned(assigned));
            body.insert(0, guard_call(literal(span, Literal::Null), site, 0));
        }
        FunctionClosure { block: Node::new(at, Block(body)), ..closure }
    }

    /// Its argument must stay a path, so the guards go in front of the call.
    fn unnest(&mut self, node: Node<FunctionCall>) -> Expr {
        let span = node.span();
        let mut body = Vec::new();
        if let Some(list) = node.arguments.first().map(|argument| &argument.expr)
            && let Expr::Query(query) = &**list
            && matches!(*query.target, QueryTarget::Internal(_) | QueryTarget::External(_))
        {
            let site = self.site(span, Duty::Arguments(limits::unnested));
            let root = Query { target: query.target.clone(), path: Node::new(span, OwnedValuePath::root()) };
            body.push(guard_call(Node::new(span, Expr::Query(Node::new(span, root))), site, 0));
            body.push(guard_call(list.clone(), site, 1));
        }
        body.push(Node::new(span, Expr::FunctionCall(node.map(|call| self.call(call, span)))));
        Expr::Container(Node::new(span, Container::Block(Node::new(span, Block(body)))))
    }

    fn site(&mut self, span: Span, duty: Duty) -> usize {
        self.sites.push(Site::new(span, duty));
        self.sites.len() - 1
    }

    fn guard(&mut self, expr: Node<Expr>, site: usize, slot: usize) -> Node<Expr> {
        if self.bare.contains(&expr.span()) {
            return expr;
        }
        self.guarded.push(expr.span());
        guard_call(expr, site, slot)
    }
}

fn guard_call(expr: Node<Expr>, site: usize, slot: usize) -> Node<Expr> {
    let span = expr.span();
    let number = |number: usize| literal(span, Literal::Integer(number as i64));
    let arguments = [expr, number(site), number(slot)];
    let call = FunctionCall {
        ident: Node::new(span, Ident::new(guard::NAME)),
        abort_on_error: false,
        arguments: arguments.map(|expr| Node::new(span, FunctionArgument { ident: None, expr })).into(),
        closure: None,
    };
    Node::new(span, Expr::FunctionCall(Node::new(span, call)))
}

fn literal(span: Span, literal: Literal) -> Node<Expr> {
    Node::new(span, Expr::Literal(Node::new(span, literal)))
}

fn assigned(target: &AssignmentTarget) -> Option<Assigned> {
    match target {
        AssignmentTarget::Noop => None,
        AssignmentTarget::Internal(name, path) => {
            Some(Assigned::Variable(name.clone(), path.clone().unwrap_or_else(OwnedValuePath::root)))
        }
        AssignmentTarget::External(path) => {
            Some(Assigned::Event(path.clone().unwrap_or_else(OwnedTargetPath::event_root)))
        }
        AssignmentTarget::Query(Query { target, path }) => match &**target {
            QueryTarget::Internal(name) => Some(Assigned::Variable(name.clone(), (**path).clone())),
            QueryTarget::External(prefix) => {
                Some(Assigned::Event(OwnedTargetPath { prefix: *prefix, path: (**path).clone() }))
            }
            QueryTarget::FunctionCall(_) | QueryTarget::Container(_) => None,
        },
    }
}
