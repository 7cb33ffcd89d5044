//! Patterns.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::visit_mut::{self, VisitMut};
use syn::{Expr, Lit, Pat, PatIdent, Path, RangeLimits, Type, UnOp, parse_quote};

use super::call::names;
use super::{Body, Translated, is_capitalised, member};

/// What holds throughout one pattern.
#[derive(Clone, Copy)]
struct Context {
    /// The scope before the enclosing alternatives, which share their variables.
    alternatives: Option<usize>,
    refutable: bool,
}

impl Body {
    /// A pattern that always matches, so that every name in it is a variable.
    pub(super) fn irrefutable(&mut self, pattern: &Pat) -> Translated {
        let tree = self.pattern(pattern, Context { alternatives: None, refutable: false });
        Translated { probe: pattern.to_token_stream(), tree }
    }

    /// A pattern that may not match, in which a capitalised name is a constant.
    pub(super) fn refutable(&mut self, pattern: &Pat) -> Translated {
        let tree = self.pattern(pattern, Context { alternatives: None, refutable: true });
        let mut probe = pattern.clone();
        InsistOnVariables.visit_pat_mut(&mut probe);
        Translated { probe: probe.into_token_stream(), tree }
    }

    fn pattern(&mut self, pattern: &Pat, context: Context) -> TokenStream {
        let mut context = context;
        if matches!(pattern, Pat::Or(_)) {
            context.alternatives.get_or_insert(self.scope.enter());
        }
        let mut each = |patterns: &mut dyn Iterator<Item = &Pat>| {
            let trees: Vec<_> = patterns.map(|pattern| self.pattern(pattern, context)).collect();
            quote!(&[#(#trees),*])
        };
        let kind = match pattern {
            Pat::Paren(inner) => return self.pattern(&inner.pat, context),
            Pat::Wild(_) => quote!(Any),
            Pat::Rest(_) => quote!(Rest),
            Pat::Ident(name) if context.refutable && is_constant(name) => {
                return self.path_pattern(&name.ident.clone().into(), &name.ident);
            }
            Pat::Ident(binding) => self.binding(binding, context),
            Pat::Path(path) => return self.path_pattern(&path.path, path),
            Pat::Lit(literal) => return self.bound(&Expr::Lit(literal.clone()), false),
            Pat::Range(range) => {
                let [start, end] = [&range.start, &range.end].map(|bound| match bound {
                    Some(bound) => self.bound(bound, false),
                    None => quote!(__ms::Pattern::Any),
                });
                let closed = matches!(range.limits, RangeLimits::Closed(_));
                quote!(Range(&#start, &#end, #closed))
            }
            Pat::Reference(reference) => {
                let inner = self.pattern(&reference.pat, context);
                quote!(Reference(&#inner))
            }
            Pat::Or(choice) => {
                let cases = each(&mut choice.cases.iter());
                quote!(Or(#cases))
            }
            Pat::Slice(slice) => {
                let elements = each(&mut slice.elems.iter());
                quote!(Slice(#elements))
            }
            Pat::Tuple(tuple) => {
                let fields = each(&mut tuple.elems.iter());
                quote!(Tuple("", #fields))
            }
            Pat::TupleStruct(tuple) => {
                let (name, fields) = (last_name(&tuple.path), each(&mut tuple.elems.iter()));
                quote!(Tuple(#name, #fields))
            }
            Pat::Struct(record) => {
                let name = last_name(&record.path);
                let members = record.fields.iter().map(|field| member(&field.member));
                let fields = record.fields.iter().map(|field| self.pattern(&field.pat, context));
                quote!(Struct(#name, &[#((#members, #fields)),*]))
            }
            _ => return self.refuse(pattern, "device code can't have this kind of pattern").tree,
        };
        quote!(__ms::Pattern::#kind)
    }

    fn binding(&mut self, binding: &PatIdent, context: Context) -> TokenStream {
        let shared = context.alternatives.map_or(&[][..], |mark| self.scope.since(mark));
        let earlier =
            shared.iter().find(|(name, _)| *name == binding.ident).map(|(_, local)| *local);
        let local = earlier.unwrap_or_else(|| self.scope.declare(&binding.ident));
        let (by_ref, mutable) = (binding.by_ref.is_some(), binding.mutability.is_some());
        let inner = match &binding.subpat {
            Some((_, inner)) => self.pattern(inner, context),
            None => quote!(__ms::Pattern::Any),
        };
        quote!(Bind { local: #local, by_ref: #by_ref, mutable: #mutable, inner: &#inner })
    }

    fn path_pattern(&mut self, path: &Path, source: &impl ToTokens) -> TokenStream {
        if names(path).0 == "None" {
            return quote!(__ms::Pattern::Struct("None", &[]));
        }
        let fact = self.constant(source);
        quote!(__ms::Pattern::Constant(#fact))
    }

    /// A literal or constant, on its own or as a range's bound.
    fn bound(&mut self, bound: &Expr, negative: bool) -> TokenStream {
        let int = |value: i128| {
            let value = if negative { -value } else { value };
            quote!(__ms::Pattern::Int(#value))
        };
        let float = |digits: &str| {
            let digits = if negative { format!("-{digits}") } else { digits.to_owned() };
            quote!(__ms::Pattern::Float(#digits))
        };
        match bound {
            Expr::Group(inner) => self.bound(&inner.expr, negative),
            Expr::Unary(unary) if matches!(unary.op, UnOp::Neg(_)) => self.bound(&unary.expr, true),
            Expr::Path(path) => self.path_pattern(&path.path, path),
            Expr::Lit(literal) => match &literal.lit {
                Lit::Bool(value) => int(value.value.into()),
                Lit::Byte(value) => int(value.value().into()),
                Lit::Float(value) => float(value.base10_digits()),
                Lit::Int(value) if value.suffix().starts_with('f') => float(value.base10_digits()),
                Lit::Int(value) if let Ok(value) = value.base10_parse() => int(value),
                _ => self.refuse(bound, "device code has no text: match bytes, as in `b'a'`").tree,
            },
            _ => self.refuse(bound, "device code can't have this kind of pattern").tree,
        }
    }
}

fn last_name(path: &Path) -> String {
    names(path).0.unraw().to_string()
}

fn is_constant(name: &PatIdent) -> bool {
    let plain = name.by_ref.is_none() && name.mutability.is_none() && name.subpat.is_none();
    plain && is_capitalised(&name.ident)
}

/// Turns `x` into `x @ _`, which rustc refuses if `x` is really a constant.
struct InsistOnVariables;

impl VisitMut for InsistOnVariables {
    fn visit_pat_ident_mut(&mut self, name: &mut PatIdent) {
        visit_mut::visit_pat_ident_mut(self, name);
        if name.subpat.is_none() && !is_constant(name) {
            name.subpat = Some((Default::default(), Box::new(parse_quote!(_))));
        }
    }

    fn visit_field_pat_mut(&mut self, field: &mut syn::FieldPat) {
        field.colon_token.get_or_insert_default();
        visit_mut::visit_field_pat_mut(self, field);
    }
}

/// The tree of a pattern whose type is given.
pub(super) fn typed(tree: TokenStream, ty: &Type) -> TokenStream {
    match ty {
        Type::Reference(to)
            if to.mutability.is_none() && !matches!(*to.elem, Type::Reference(_)) =>
        {
            quote!(__ms::Pattern::Coerced(&#tree, __ms::None))
        }
        _ => tree,
    }
}
