(** Runs the model on graphs that the C++ printed, and compares it with what the C++ did. This is a test, not
    a theorem about the C++. Tensors are lists of integers. *)
From Halfulp Require Export Model.Plan Model.Sweep.
From Coq Require Export ZArith.

Definition tensor := list Z.
Record type := Type_ { floating : bool; shape : list nat }.
Inductive meaning :=
| Leaf (elements : tensor)
| Op_add | Op_sub | Op_mul | Op_neg | Op_abs | Op_sign | Op_floor | Op_less | Op_equal | Op_where
| Op_add_all | Op_sum | Op_broadcast | Op_reshape | Op_stop_gradient
| Op_cast. (** between floats and integers *)
Record op := Op { means : meaning; result_type : type; last_operand_type : type }.

Definition size (t : type) := fold_right Nat.mul 1 (shape t).
Definition zip {A} (f : Z -> Z -> A) (a b : tensor) :=
  map (fun pair => f (fst pair) (snd pair)) (combine a b).

Definition apply (o : op) (args : list tensor) : tensor :=
  match means o, args with
  | Leaf elements, [] => elements
  | Op_add, [a; b] => zip Z.add a b
  | Op_sub, [a; b] => zip Z.sub a b
  | Op_mul, [a; b] => zip Z.mul a b
  | Op_less, [a; b] => zip (fun x y => Z.b2z (Z.ltb x y)) a b
  | Op_equal, [a; b] => zip (fun x y => Z.b2z (Z.eqb x y)) a b
  | Op_neg, [a] => map Z.opp a
  | Op_abs, [a] => map Z.abs a
  | Op_sign, [a] => map Z.sgn a
  | Op_where, [c; a; b] => zip Z.add b (zip Z.mul c (zip Z.sub a b))
  | Op_add_all, a :: rest => fold_left (zip Z.add) rest a
  | Op_sum, [a] => [fold_left Z.add a 0%Z]
  | Op_broadcast, [[x]] => repeat x (size (result_type o))
  | (Op_floor | Op_reshape | Op_stop_gradient | Op_cast), [a] => a
  | _, _ => []
  end.

(** Said here and not printed, so that the comparison covers [Graph::passes_cotangent]. *)
Definition passes (o : op) (position : nat) : bool :=
  match means o, position with
  | (Op_sign | Op_floor | Op_less | Op_equal | Op_stop_gradient | Op_cast), _ | Op_where, 0 => false
  | _, _ => floating (result_type o)
  end.

Definition decidable A := forall a b : A, {a = b} + {a <> b}.
Definition op_eq : decidable op. Proof. intros a b. repeat decide equality. Defined.
Definition nodes_eq : decidable (graph op * list nat).
Proof. intros a b. pose op_eq. repeat (apply op_eq || decide equality). Defined.
Definition field_eq : decidable (list (nat * tensor)). Proof. intros a b. repeat decide equality. Defined.
Definition holds_that {P Q} (decision : {P} + {Q}) : bool := if decision then true else false.

(** The rules, as [pullback] records them one at a time. *)
Definition table := list (op * nat * option (program op)).

Definition book (rules : table) : rulebook op :=
  let at_type m o := Op m (result_type o) (result_type o) in
  let filled x o := at_type (Leaf (repeat x (size (result_type o)))) o in
  {| rule o position :=
       match find (fun '(known, k, _) => if k =? position then holds_that (op_eq known o)
           else false) rules with
       | Some (_, p) => p
       | None => None
       end;
     add_all := at_type Op_add_all; one := filled 1%Z; zero := filled 0%Z |}.

Definition masks_agree (rules : table) : bool :=
  forallb (fun '(o, position, p) => eqb (passes o position) (if p : option (program op) then true else false))
    rules.

Record case := Case {
  the_graph : graph op; target : nat; roots : list nat; wrt : list nat;
  appended : graph op; gradient_nodes : list nat;  (** by [differentiate(target, wrt)] *)
  scanned : list (nat * tensor);                   (** the field of [backward(target)] *)
  sliced : list (nat * tensor);                    (** the field of [interpret(roots)] *)
  forward_plan : list step;
  training_plan : list step;
  narrow_plan : list step;                         (** a training plan for [wrt] alone *)
  narrow_gradients : list tensor;                  (** by [backward] on its run *)
}.
Definition node_ := Node op.
Definition slot_ : nat -> tensor -> nat * tensor := pair.

Inductive aspect := Differentiate | Scan | Slice | ForwardPlan | TrainingPlan | NarrowPlan | NarrowGradients.

Fixpoint same_steps (a b : list step) : bool :=
  match a, b with
  | [], [] => true
  | (i, x) :: a, (j, y) :: b =>
      (i =? j) && forallb (fun k => mem k y) x && forallb (fun k => mem k x) y && same_steps a b
  | _, _ => false
  end.

Definition differences (rules : table) (c : case) : list aspect :=
  let '(b, g) := (book rules, the_graph c) in
  let other := Op (Leaf []) (Type_ false []) (Type_ false []) in
  let run steps := match execute [] apply g steps with Some slots => slots | None => fun _ => None end in
  let field (slots : store) :=
    flat_map (fun i => match slots i with Some v => [(i, v)] | None => [] end) (seq 0 (length g)) in
  let keeping more := plan g (roots c) (fun i => mem i (roots c ++ more)) in
  let narrow := wanted_for b g (wrt c) in
  let narrow_steps := keeping (read_set b narrow g (roots c)) in
  let reached := backward b apply other narrow g (or_else (fun _ => []) (run narrow_steps)) (target c) in
  map fst (filter (fun check => negb (snd check))
    [(Differentiate, holds_that
          (nodes_eq (differentiate b other g (target c) (wrt c)) (g ++ appended c, gradient_nodes c)));
     (Scan, holds_that (field_eq (rev (backward b apply other everything g (value [] apply g) (target c)))
           (scanned c)));
     (Slice, holds_that (field_eq (field (run (slice g (roots c)))) (sliced c)));
     (ForwardPlan, same_steps (keeping []) (forward_plan c));
     (TrainingPlan, same_steps (keeping (read_set b everything g (roots c))) (training_plan c));
     (NarrowPlan, same_steps narrow_steps (narrow_plan c));
     (NarrowGradients, holds_that (field_eq (map (fun w => (w, gradient b apply other g reached w)) (wrt c))
                                            (combine (wrt c) (narrow_gradients c))))]).

(** The position of the first case that differs, and in what. *)
Definition first_difference (rules : table) (cases : list case) : option (nat * list aspect) :=
  find (fun found => match snd found with [] => false | _ => true end)
       (combine (seq 0 (length cases)) (map (differences rules) cases)).
