(** The two halves joined: on any graph of the proved operations, the scan with the rules that were printed
    from the C++ gives the gradient. *)
From Halfulp Require Export Calculus.Operations Calculus.Gradient.
From Coq Require Import FunctionalExtensionality.

(** A graph has leaves and calls. The scan applies the other three. A constant is a leaf with direction 0. *)
Inductive op :=
| Leaf (size : nat) (point direction : vector)
| Call (c : call)
| Share (c : call) (position : nat)
| AddAll
| Filled (r : R).

Definition shapes_of (c : call) := operand_shapes (form_of c).
Definition views (c : call) (args : list vector) : nat -> tensor :=
  fun k => view (nth k (shapes_of c) []) (nth k args (fun _ => 0)).

(** The operations at time [t], if [run] gives the result of a call. A share is always the printed one. *)
Definition apply_with (run : call -> (nat -> tensor) -> tensor) (t : R) (o : op) (args : list vector) :
  vector :=
  match o with
  | Leaf _ point direction => fun j => point j + t * direction j
  | Call c => flat (result_shape (form_of c)) (run c (views c args))
  | Share c k =>
      let g := view (result_shape (form_of c)) (hd (fun _ => 0) args) in
      flat (nth k (shapes_of c) []) (fun i => val (share_at (form_of c) k g (views c (tl args)) i))
  | AddAll => fun j => add_up (fun x => x j) args
  | Filled r => fun _ => r
  end.
Definition as_printed := apply_with (fun c x i => val (result_at (form_of c) x i)) 0.
Definition as_meant := apply_with (fun c => means (meaning_of c)).

Definition printed_rule (c : call) (k : nat) :=
  Program op [(Share c k, Cotangent :: map Operand (seq 0 (length (shapes_of c))))] (Step 0).
Definition printed_book : rulebook op := {|
  rule o k := match o with Call c => Some (printed_rule c k) | _ => None end;
  add_all _ := AddAll;
  one _ := Filled 1;
  zero _ := Filled 0;
|}.

Lemma run_printed_rule apply c k (g : vector) args : length args = length (shapes_of c) ->
  run_rule apply (printed_rule c k) g args = apply (Share c k) (g :: args).
Proof.
  intros E. cbn. rewrite <- E, map_map. do 2 f_equal. cbn. clear E. induction args as [|x args IH]; [easy|].
  cbn [length seq map]. rewrite <- seq_shift, map_map. exact (f_equal (cons x) IH).
Qed.

Lemma add_up_edges c (f : edge op -> R) args : forall first,
  add_up f (edges_from printed_book (Call c) first args) =
  sum (length args) (fun k => f (nth k args O, printed_rule c (first + k))).
Proof.
  induction args as [|j args IH]; intros first; [easy|]. cbn [length]. rewrite (sum_split 1).
  etransitivity; [apply (f_equal (Rplus _)), IH|]. cbn [sum]. rewrite Rplus_0_l, Nat.add_0_r. f_equal.
  apply sum_ext. intros. now rewrite <- Nat.add_succ_comm.
Qed.

Lemma add_up_shares apply table c args g (f : nat * vector -> R) : length args = length (shapes_of c) ->
  add_up f (shares printed_book apply everything table (Node op (Call c) args false) g) =
  sum (length args) (fun k => f (nth k args O, apply (Share c k) (g :: map table args))).
Proof.
  intros E. transitivity (add_up (fun e => f (fst e, run_rule apply (snd e) g (map table args)))
                                 (edges_from printed_book (Call c) 0 args)).
  - unfold shares, wanted_edges, edges, add_up. cbn [detached code operands].
    induction (edges_from _ _ _ _) as [|? ? IH]; [easy|]. cbn [filter everything map fold_right].
    now rewrite IH.
  - rewrite add_up_edges. apply sum_ext. intros. cbn [fst snd].
    now rewrite run_printed_rule by now rewrite map_length.
Qed.

(** The scan applies no call, so it does not matter how calls are run. *)
Lemma the_scan_runs_no_call run other t u g table count : forall pending,
  scan_from printed_book (apply_with run t) everything g table count pending =
  scan_from printed_book (apply_with other u) everything g table count pending.
Proof.
  induction count as [|i IH]; intros pending; [easy|]. cbn [scan_from].
  destruct (nth_error g i) as [n|], (terms i pending) as [|first rest]; try apply IH.
  change (total printed_book (apply_with run t)) with (total printed_book (apply_with other u)).
  generalize (total printed_book (apply_with other u) n (first :: rest)). intros c. rewrite IH. do 3 f_equal.
  apply map_ext_in. intros e [He _]%filter_In. f_equal. unfold edges in He. destruct (detached n); [easy|].
  revert He. generalize O. induction (operands n) as [|j args IHargs] at 1; intros k; [easy|].
  intros [He|He]%in_app_or; [|now apply IHargs in He]. destruct (code n); try easy.
  now destruct He as [<-|[]].
Qed.

Section PrintedScan.
  Variables (g : graph op) (target : nat) (seed : vector).

  Definition size_of (i : nat) : nat :=
    match nth_error g i with
    | Some {| code := Leaf n _ _ |} => n
    | Some {| code := Call c |} => count (result_shape (form_of c))
    | _ => O
    end.
  Definition direction_of (i : nat) : vector :=
    match nth_error g i with Some {| code := Leaf _ _ direction |} => direction | _ => fun _ => 0 end.

  (** What the printed recipes compute, and what the graph means once its leaves have moved for a time. *)
  Definition printed_value := value (fun _ => 0) as_printed g.
  Definition meant_value (t : R) := value (fun _ => 0) (as_meant t) g.

  (** A call has a printed form, and operands of its sizes that lie in its domain: away from kinks. *)
  Definition is_proved (n : node op) : Prop :=
    match code n with
    | Leaf _ _ _ => operands n = []
    | Call c => is_printed c /\ detached n = false /\ map size_of (operands n) = map count (shapes_of c) /\
                allowed (meaning_of c) (views c (map printed_value (operands n)))
    | _ => False
    end.

  Hypothesis Hg : well_formed g.
  Hypothesis Hproved : List.Forall is_proved g.

  Lemma node_is_proved {i n} : nth_error g i = Some n -> is_proved n.
  Proof. intros H%nth_error_In. revert n H. now apply Forall_forall. Qed.

  Lemma the_run_is_as_meant : printed_value = meant_value 0.
  Proof.
    extensionality i. induction i as [i IH] using lt_wf_ind. unfold printed_value, meant_value.
    destruct (nth_error g i) as [n|] eqn:Hn; [|now rewrite !value_outside].
    rewrite !(value_equation _ _ _ _ _ Hg Hn). unfold compute. fold printed_value (meant_value 0).
    rewrite <- (map_ext_in printed_value (meant_value 0)).
    2: { rewrite <- (operands_of_node Hn). auto. }
    pose proof (node_is_proved Hn) as H. unfold is_proved in H.
    destruct (code n) as [|c| | |]; try reflexivity.
    destruct H as (Hc%each_printed_rule_is_the_derivative & _ & _ & Hallowed).
    extensionality p. cbv [as_printed as_meant apply_with flat].
    destruct (Nat.ltb_spec p (count (result_shape (form_of c))));
      [|reflexivity].
    now apply (the_result_is_right _ _ Hc _ Hallowed), index_at_inside.
  Qed.

  Lemma the_printed_rules_are_derivatives i c args : nth_error g i = Some (Node op (Call c) args false) ->
    rules_are_derivatives printed_book (as_meant 0) size_of printed_value i (Node op (Call c) args false).
  Proof.
    intros Hn x d cotangent Hx Hd.
    destruct (node_is_proved Hn) as (Hc%each_printed_rule_is_the_derivative & _ & Hsizes & Hallowed).
    cbn [operands] in *. rewrite <- Hx in *.
    assert (Hlength : length args = length (shapes_of c))
      by now rewrite <- (map_length size_of), Hsizes, map_length.
    assert (Hsize : forall k, (k < length args)%nat -> size_of (nth k args O) =
      count (nth k (shapes_of c) [])).
    { intros k Hk. rewrite <- (map_nth size_of), <- (map_nth count), <- Hsizes. apply nth_indep.
      now rewrite map_length. }
    rewrite add_up_shares by easy. unfold size_of at 1. rewrite Hn.
    eapply slope_ext; [intros t; symmetry; apply dot_flat|]. eapply slope_eq.
    - apply (the_shares_are_the_derivative _ _ Hc (fun t => views c (map (x t) args))
               (fun k => view (nth k (shapes_of c) []) (d (nth k args O))) _ Hallowed).
      fold (shapes_of c). intros k j Hk Hj. rewrite <- Hlength in Hk. unfold views, view.
      eapply slope_ext; [|apply (Hd (nth k args O) (nth_In _ _ Hk)); rewrite Hsize by easy;
        now apply offset_below].
      intros t. now rewrite (nth_indep (map _ _) _ (x t O)), map_nth by now rewrite map_length.
    - unfold paired. fold (shapes_of c). rewrite <- Hlength. apply sum_ext. intros k Hk. cbn [fst snd].
      rewrite Hsize, dot_comm, inner_comm by easy. symmetry. apply dot_flat.
  Qed.

  (** The printed recipes compute what the graph means. And as the leaves move in any direction, seed . target
      changes at the rate that the gradients of the scan predict. *)
  Theorem the_printed_scan_is_the_gradient : (target < length g)%nat ->
    let reached := scan printed_book as_printed everything g printed_value target seed in
    printed_value = meant_value 0 /\
    is_derive (fun t => dot (size_of target) seed (meant_value t target)) 0
      (sum (S target) (fun i =>
         if is_leaf g i then dot (size_of i) (gradient printed_book as_printed AddAll g reached i)
           (direction_of i)
         else 0)).
  Proof.
    intros Htarget reached. split; [apply the_run_is_as_meant|]. unfold reached, scan, as_printed.
    rewrite (the_scan_runs_no_call _ (fun c => means (meaning_of c)) 0 0), the_run_is_as_meant.
    apply (the_scan_is_the_gradient printed_book AddAll g target as_meant size_of direction_of Hg Htarget);
      [reflexivity..| |].
    - intros i [n Hn]%(needed_inside g target Hg Htarget)%node_at Hleaf j _.
      unfold is_leaf in Hleaf. rewrite (operands_of_node Hn) in Hleaf. unfold direction_of. rewrite Hn.
      apply (slope_ext (fun t => as_meant t (code n) [] j)).
      + intros t. rewrite (value_equation _ _ _ _ _ Hg Hn). unfold compute. now destruct (operands n).
      + destruct n as [[] ? ?]; cbv [as_meant apply_with code]; [|apply slope_constant..].
        unfold slope. auto_derive; [easy|ring].
    - intros i n _ Hn Hleaf. pose proof (node_is_proved Hn) as H. unfold is_leaf in Hleaf.
      rewrite (operands_of_node Hn) in Hleaf. destruct n as [[|c| | |] args detached]; try contradiction H.
      + cbn in H. now subst.
      + destruct H as (_ & E & _). cbn in E. subst. split; [reflexivity|]. fold (meant_value 0).
        rewrite <- the_run_is_as_meant. now apply the_printed_rules_are_derivatives.
  Qed.
End PrintedScan.
